"""Whether a map could have come from the training set. A network answers confidently either way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from cmbhpc.arrays import Array, Floats, Ints
from cmbhpc.models.response import Response
from cmbhpc.sky.harmonics import PAIRS
from cmbhpc.spectra import relative_root
from cmbhpc.training.response_fit import Measured

_GROUPS = 12  # of neighbouring bands: a contaminant is smooth in ell, so its pulls add up
_KEPT = 99.8  # per cent of the stored skies pass at their true parameters
_CHI2_SIGMAS = 4.0  # the least limit: so far out, a percentile rests on one or two skies
_TEXTURE_SIGMAS = 5.0
_STARTS = (0.25, 0.75)  # of the box, where the search starts again
_STORED = ("bands", "groups", "textures", "limits")


@dataclass(frozen=True, eq=False)
class Familiarity:
    """Two tests: some cosmology of the box fits the six spectra, and the fine detail is Gaussian.

    `bands`, `groups` and `textures` hold the mean and the scatter of stored skies, by patch shape.
    """

    response: Response
    bands: Floats
    groups: Floats
    textures: Floats
    limits: Floats  # chi^2, then the textures

    @classmethod
    def fit(cls, response: Response, rows: Measured) -> Familiarity:
        shapes, count = rows.shapes, len(response.couplings[0])
        expected = response.of_sources(rows.sources(response.templates, response.edges), shapes)
        misfits = _misfits(rows.powers, expected)
        bands = _by_shape(misfits, shapes, count)
        groups = _by_shape(_grouped(_pulls(misfits, bands, shapes)), shapes, count)
        fitted = cls(response, bands, groups, _by_shape(rows.textures, shapes, count), np.zeros(4))
        chi2 = np.sum(fitted._residuals(rows.powers, expected, shapes) ** 2, axis=(1, 2))
        extremes = np.abs(_pulls(rows.textures, fitted.textures, shapes)).max(axis=0)
        limit = max(np.percentile(chi2, _KEPT), chi2.mean() + _CHI2_SIGMAS * chi2.std())
        limits = np.array([limit, *np.maximum(extremes, _TEXTURE_SIGMAS)])
        return replace(fitted, limits=limits)

    def _residuals(self, powers: Floats, expected: Floats, shapes: Ints) -> Floats:
        grouped = _grouped(_pulls(_misfits(powers, expected), self.bands, shapes))
        return _pulls(grouped, self.groups, shapes)

    def objections(self, row: Measured, *, offset_matters: bool) -> list[str]:
        """What is wrong with one map. Its `points` are a guess, where the search starts."""
        found = self._spectral_objections(row)
        pulls = _pulls(row.textures, self.textures, row.shapes)[0]
        for fields, pull, limit in zip(("I", "Q and U"), pulls, self.limits[1:], strict=False):
            if not abs(pull) <= limit:
                found.append(
                    f"the fine detail of {fields} is not that of a Gaussian sky ({pull:+.0f} sigma"
                    " in its kurtosis), as with foregrounds, point sources or uneven noise"
                )
        if offset_matters and not pulls[2] <= self.limits[3]:
            found.append("I has a monopole or a dipole: remove it")
        return found

    def _spectral_objections(self, row: Measured) -> list[str]:
        box, limit = self.response.templates.domain, self.limits[0]

        def residuals(units: Floats) -> Floats:
            shapes, powers = row.shapes.repeat(len(units)), row.powers.repeat(len(units), axis=0)
            expected = self.response(box.scale(units), shapes)
            return self._residuals(powers, expected, shapes).reshape(len(units), -1)

        guess = np.clip((row.points[0] - box.low) / (box.high - box.low), 1e-3, 1 - 1e-3)
        fits = []
        for start in (guess, *(np.full_like(guess, each) for each in _STARTS)):
            fits.append(_descend(residuals, start, limit))
            if fits[-1] @ fits[-1] <= limit:
                return []
        best = min(fits, key=lambda fit: fit @ fit)
        lowest, pulls, edges = best @ best, best.reshape(len(PAIRS), -1), self.response.edges
        kind, group = np.unravel_index(np.abs(pulls).argmax(), pulls.shape)
        ends = edges[[*_group_starts(len(edges) - 1), -1]]
        return [
            f"no cosmology of the training box has its spectra (chi^2 {lowest:,.0f}; training skies"
            f" stay below {limit:.0f}). The worst is {list(PAIRS)[kind]} at ell {ends[group]} to"
            f" {ends[group + 1] - 1}, by {pulls[kind, group]:+,.0f} sigma. Check its noise, beam,"
            " foregrounds, unit and sign of U"
        ]

    def to_stored(self) -> tuple[dict[str, Array], dict[str, Any]]:
        arrays, facts = self.response.to_stored()
        return arrays | {f"familiarity.{name}": getattr(self, name) for name in _STORED}, facts

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Array], facts: Mapping[str, Any]) -> Familiarity:
        own = (arrays[f"familiarity.{name}"] for name in _STORED)
        return cls(Response.from_stored(arrays, facts), *own)


class _GoodEnough(Exception):
    """Ends a search."""


def _descend(residuals: Callable[[Floats], Floats], start: Floats, enough: float) -> Floats:
    """The residuals at a minimum in the unit cube, or at the first point that is good enough."""

    def slopes(unit: Floats) -> Floats:
        steps = np.where(unit > 0.5, -1e-5, 1e-5)
        values = residuals(np.vstack([unit, unit + np.diag(steps)]))
        if values[0] @ values[0] <= enough:
            raise _GoodEnough(values[0])
        return np.asarray((values[1:] - values[0]).T / steps)

    try:
        fit = least_squares(lambda unit: residuals(unit[None])[0], start, slopes, (0, 1), ftol=1e-4)
    except _GoodEnough as early:
        return np.asarray(early.args[0])
    return np.asarray(fit.fun)


def _misfits(powers: Floats, expected: Floats) -> Floats:
    """(rows, `PAIRS`, bands), each with much the same scatter in every cosmology."""
    relative = relative_root(powers[:, :4], expected)
    relative[:, [0, 2, 3]] = np.log(relative[:, [0, 2, 3]] + 1e-30)
    odd = powers[:, 4:] / np.sqrt(powers[:, [0, 2]] * powers[:, [3, 3]] + 1e-60)
    return np.concatenate([relative, odd], axis=1)


def _group_starts(bands: int) -> Ints:
    return np.unique(np.arange(_GROUPS) * bands // _GROUPS)


def _grouped(pulls: Floats) -> Floats:
    return np.add.reduceat(pulls, _group_starts(pulls.shape[-1]), axis=-1)


def _by_shape(values: Floats, shapes: Ints, count: int) -> Floats:
    parts = [values[shapes == n] if np.sum(shapes == n) > 10 else values for n in range(count)]
    return np.array([[part.mean(axis=0), part.std(axis=0) + 1e-12] for part in parts])


def _pulls(values: Floats, usual: Floats, shapes: Ints) -> Floats:
    return np.asarray((values - usual[shapes, 0]) / usual[shapes, 1])
