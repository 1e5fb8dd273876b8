"""Where in a box to compute spectra."""

import warnings
from collections.abc import Mapping

import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.box import Box
from cmbhpc.parameters import FIDUCIAL


def space_filling(design: str, box: Box, *, rows: int, rng: np.random.Generator) -> Floats:
    """Points (rows, varied). But for a Latin hypercube, row i does not depend on `rows`.

    `chebyshev` is a Sobol sequence that crowds the faces of the box as Chebyshev nodes do,
    which keeps an interpolant accurate up to the corners.
    """
    dimensions = len(box.names)
    if design == "random":
        return box.scale(rng.random((rows, dimensions)))
    from scipy.stats import qmc

    if design == "latin":
        return box.scale(qmc.LatinHypercube(dimensions, rng=rng).random(rows))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The balance properties of Sobol")
        unit = qmc.Sobol(dimensions, rng=rng).random(rows)
    return box.scale({"sobol": unit, "chebyshev": 0.5 - 0.5 * np.cos(np.pi * unit)}[design])


def one_at_a_time(box: Box, *, grid_points: int, centre: Mapping[str, float]) -> Floats:
    """An even grid along each range in turn, with the rest at `centre` or their fiducial values."""
    rest = [centre.get(name, FIDUCIAL[name]) for name in box.names]
    grids = np.tile(rest, (len(rest), grid_points, 1))
    for axis, (low, high) in enumerate(box.ranges.values()):
        grids[axis, :, axis] = np.linspace(low, high, grid_points)
    return grids.reshape(-1, len(rest))
