"""The band powers that a footprint gives on average, as a linear map of the sky's spectra."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmbhpc.arrays import Array, Floats, Ints
from cmbhpc.models.templates import Templates
from cmbhpc.spectra import band_means, make_positive

_PREFIX = "templates."


def source_edges(edges: Ints, lmax: int) -> Ints:
    """Bands of the true spectra: half as wide as the measured ones, and over every multipole."""
    return np.unique([2, *edges, *(edges[1:] + edges[:-1]) // 2, lmax + 1])


def source_powers(templates: Templates, edges: Ints, points: Floats) -> Floats:
    """(points, 4, source bands), from points of the templates' box."""
    fine, parts = source_edges(edges, templates.lmax), np.array_split(points, len(points) // 32 + 1)
    return np.concatenate([band_means(templates.totals(part), fine) for part in parts])


def regressors(sources: Floats, kind: int) -> Floats:
    """What may feed a band of TT, TE, EE or BB: E and B mix, and noise adds a constant."""
    feeding = [[0], [1], [2, 3], [2, 3]][kind]
    noise = np.full((len(sources), 1), float(kind != 1))
    return np.hstack([sources[:, feeding].reshape(len(sources), -1), noise])


@dataclass(frozen=True, eq=False)
class Response:
    """`couplings` holds for TT, TE, EE and BB an array (patch shapes, `regressors`, bands)."""

    templates: Templates
    edges: Ints
    couplings: tuple[Floats, ...]

    def __call__(self, points: Floats, shapes: Ints) -> Floats:
        """D_ell (points, 4, bands)."""
        return self.of_sources(source_powers(self.templates, self.edges, points), shapes)

    def of_sources(self, sources: Floats, shapes: Ints) -> Floats:
        powers = np.empty((len(sources), 4, len(self.edges) - 1))
        for shape in np.unique(shapes):
            rows = shapes == shape
            for kind, coupling in enumerate(self.couplings):
                powers[rows, kind] = regressors(sources[rows], kind) @ coupling[shape]
        make_positive(powers.swapaxes(0, 1))
        powers[:, 1] *= 0.9999  # so that E is never all T
        powers[:, [0, 2, 3]] += 1e-30
        return powers

    def to_stored(self) -> tuple[dict[str, Array], dict[str, Any]]:
        own, facts = self.templates.to_stored()
        arrays = {_PREFIX + name: array for name, array in own.items()}
        arrays |= {f"coupling.{kind}": array for kind, array in enumerate(self.couplings)}
        return arrays | {"edges": self.edges}, {"templates": facts}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Array], facts: Mapping[str, Any]) -> Response:
        own = {key.removeprefix(_PREFIX): a for key, a in arrays.items() if key.startswith(_PREFIX)}
        couplings = tuple(arrays[f"coupling.{kind}"] for kind in range(4))
        return cls(Templates.from_stored(own, facts["templates"]), arrays["edges"], couplings)
