"""Fit a footprint's response to stored skies."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.optimize import nnls

from cmbhpc.arrays import Array, Floats, Ints
from cmbhpc.models.response import Response, regressors, source_powers
from cmbhpc.models.templates import Templates
from cmbhpc.sky.pixels import SHAPES, patch_shapes

MOST_ROWS = 4000  # of one shape, in a fit


@dataclass(frozen=True, eq=False)
class Measured:
    """What the filter bank found in some maps, with their parameters and patch numbers."""

    points: Floats
    patches: Ints
    powers: Floats
    textures: Floats

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Array | slice) -> Measured:
        return Measured(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def shapes(self) -> Ints:
        return patch_shapes(self.patches)

    def sources(self, templates: Templates, edges: Ints) -> Floats:
        distinct, which = np.unique(self.points, axis=0, return_inverse=True)
        return source_powers(templates, edges, distinct)[which]


def fit_response(templates: Templates, edges: Ints, rows: Measured) -> Response:
    """By least squares in units of the scatter. Power only adds, so no coupling is negative.

    Beam, pixels, noise, mask and projection all come out of the maps themselves.
    """
    sources, shapes, couplings = rows.sources(templates, edges), rows.shapes, []
    for shape in range(SHAPES if rows.patches[0] >= 0 else 1):
        own = np.flatnonzero(shapes == shape)[:MOST_ROWS]
        own = own if len(own) else np.arange(min(len(rows), MOST_ROWS))  # a mask hides this shape
        couplings.append(_fit_shape(sources[own], rows.powers[own, :4]))
    return Response(templates, edges, tuple(map(np.array, zip(*couplings, strict=True))))


def _fit_shape(sources: Floats, powers: Floats) -> list[Floats]:
    def solve(kind: int, scatter: Floats) -> tuple[Floats, Floats]:
        design, columns = regressors(sources, kind), []
        for found, size in zip(powers[:, kind].T, scatter.T + 1e-30, strict=True):
            weighted = design / size[:, None]
            norms = np.linalg.norm(weighted, axis=0) + 1e-300
            solution = nnls(weighted / norms, found / size, maxiter=100 * len(norms))[0]
            columns.append(solution / norms)
        return np.array(columns).T, design @ np.array(columns).T

    # Weights from the measured powers would bias the fit low, so they only start it.
    fits = {kind: solve(kind, solve(kind, powers[:, kind])[1]) for kind in (0, 2, 3)}
    fits[1] = solve(1, np.sqrt(fits[0][1] * fits[2][1]))
    return [fits[kind][0] for kind in range(4)]
