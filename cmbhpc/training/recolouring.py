"""Band powers of further skies, from the response and the scatter of the stored ones.

A Gaussian sky is white noise times the root of its spectra. With a stored sky's root divided out,
what is left is the same in every cosmology, so any other root can be multiplied in.
"""

import numpy as np
from scipy.special import ndtri

from cmbhpc.arrays import Floats, Ints
from cmbhpc.models.response import Response
from cmbhpc.sky.pixels import patch_shapes
from cmbhpc.spectra import recolour, relative_root
from cmbhpc.training.response_fit import Measured

ROWS_A_COSMOLOGY = 16  # they share one evaluation of the templates
_REACH = 4  # bands; beyond it, measured correlations are mostly chance


class Recolouring:
    def __init__(self, response: Response, rows: Measured) -> None:
        self._response, self._patches = response, rows.patches
        shapes, sources = rows.shapes, rows.sources(response.templates, response.edges)
        white = relative_root(rows.powers[:, :4], response.of_sources(sources, shapes))
        self._scatter = {shape: _Copula(white[shapes == shape]) for shape in np.unique(shapes)}

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Ints, Floats]:
        """Points from the prior, patch numbers, and band powers (count, 4, bands)."""
        box, cosmologies = self._response.templates.domain, -(-count // ROWS_A_COSMOLOGY)
        points = box.scale(rng.random((cosmologies, len(box.names))))
        patches, which = rng.choice(self._patches, cosmologies), np.arange(count) % cosmologies
        shapes = patch_shapes(patches)
        powers = self._response(points, shapes)[which]
        for shape, scatter in self._scatter.items():
            own = np.flatnonzero(shapes[which] == shape)
            powers[own] = recolour(scatter.draw(len(own), rng), powers[own])
        return points[which], patches[which], powers


class _Copula:
    """Fresh rows (4, bands) with the given ones' marginals, and their correlations nearby.

    A network would learn the given rows themselves by heart.
    """

    def __init__(self, rows: Floats) -> None:
        flat, self._shape = rows.reshape(len(rows), -1), rows.shape[1:]
        scores = ndtri((np.arange(len(rows)) + 0.5) / len(rows))
        # Each value is a cubic in its normal score, which smooths the quantiles.
        cubics = np.polynomial.polynomial.polyfit(scores, np.sort(flat, axis=0), 3)
        self._cubics = cubics.astype(np.float32)
        self._least = np.where(np.arange(4)[:, None] == 1, -np.inf, rows.min(axis=0) / 2)
        normal, band = scores[flat.argsort(axis=0).argsort(axis=0)], np.indices(self._shape)[1]
        taper = np.maximum(1 - np.abs(band.ravel()[:, None] - band.ravel()) / _REACH, 0)
        values, vectors = np.linalg.eigh(np.corrcoef(normal.T) * taper)
        self._root = ((vectors * np.sqrt(values.clip(min=0))) @ vectors.T).astype(np.float32)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        scores = rng.standard_normal((count, len(self._root)), np.float32) @ self._root
        values = np.polynomial.polynomial.polyval(scores, self._cubics, tensor=False)
        return np.asarray(np.maximum(values.reshape(count, *self._shape), self._least))
