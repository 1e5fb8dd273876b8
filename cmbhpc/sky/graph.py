"""The graph of neighbouring HEALPix pixels (Perraudin et al. 2019, arXiv:1810.12186)."""

from typing import Any

import numpy as np
from ducc0.healpix import Healpix_Base
from scipy import sparse

from cmbhpc.arrays import Array


def scaled_laplacian(nside: int, first: int, seen: Array) -> Any:
    """L - 1, with L the normalised Laplacian, so its eigenvalues lie in [-1, 1]. Sparse.

    The nodes are `len(seen)` NESTED pixels from `first`. One that is not `seen` has no edges.
    An edge's weight is exp(-distance^2 / pixel area).
    """
    base, count = Healpix_Base(nside, "NEST"), len(seen)
    pixels = np.arange(first, first + count)
    neighbours = base.neighbors(pixels) - first
    rows, places = np.nonzero((neighbours >= 0) & (neighbours < count))
    columns = neighbours[rows, places]
    linked = seen[rows] & seen[columns]
    rows, columns, vectors = rows[linked], columns[linked], base.pix2vec(pixels)
    squares = np.sum((vectors[rows] - vectors[columns]) ** 2, axis=1)
    weights = np.exp(-squares * 3 * nside**2 / np.pi)
    degrees = np.bincount(rows, weights, count)
    weights /= -np.sqrt(degrees[rows] * degrees[columns])
    return sparse.csr_array((weights, (rows, columns)), shape=(count, count))
