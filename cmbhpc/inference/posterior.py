"""Priors, and the posterior as a sum of squares."""

from dataclasses import dataclass

import numpy as np

from cmbhpc.arrays import Array, Floats
from cmbhpc.box import Box
from cmbhpc.experiments.gaussian import Experiment
from cmbhpc.inference.theories import Theory
from cmbhpc.parameters import CALIBRATION, PARAMETERS
from cmbhpc.settings.schema import Sample


@dataclass(frozen=True, eq=False)
class Prior:
    """Flat between `low` and `high`, times a Gaussian where `precision` (1 / sigma) is not zero.

    `declared` (parameters, 2) marks the edges that the user set. The others are those of the box,
    which say nothing about nature. The search for the peak begins at `start`.
    """

    names: tuple[str, ...]
    low: Floats
    high: Floats
    declared: Array
    centre: Floats
    precision: Floats
    start: Floats

    @classmethod
    def from_settings(cls, box: Box, settings: Sample) -> Prior:
        ranges = box.ranges | settings.field.ranges
        gaussians = {name: prior for name, prior in settings.priors.items() if prior != "flat"}
        if settings.calibration:
            ranges[CALIBRATION] = (PARAMETERS[CALIBRATION].low, PARAMETERS[CALIBRATION].high)
            gaussians[CALIBRATION] = (1.0, settings.calibration)
        edges = np.array(list(ranges.values()))
        own = settings.bounds | settings.field.bounds
        bounds = np.array([own.get(name, (-np.inf, np.inf)) for name in ranges])
        low, high = np.maximum(edges, bounds)[:, 0], np.minimum(edges, bounds)[:, 1]
        declared = np.column_stack([low, high]) == bounds
        centre, sigma = np.array([gaussians.get(name, (0.0, np.inf)) for name in ranges]).T
        start = np.array([PARAMETERS[name].fiducial for name in ranges])
        return cls(tuple(ranges), low, high, declared, centre, 1 / sigma, start)

    def contains(self, points: Floats) -> Array:
        return np.asarray(((points >= self.low) & (points <= self.high)).all(axis=-1))

    def residuals(self, points: Floats) -> Floats:
        return (points - self.centre) * self.precision


class Posterior:
    """Points are rows in the order of `prior.names`."""

    def __init__(self, theory: Theory, experiment: Experiment, prior: Prior) -> None:
        self.theory, self.prior, self.slow = theory, prior, theory.slow
        self._calibrated = prior.names[-1] == CALIBRATION
        # A theory spans few of the bins' directions. The data's part outside them is a constant.
        span, triangle = np.linalg.qr(experiment.whiten(theory.basis).T)
        data = experiment.whiten(experiment.data)
        self._design, self._data = np.ascontiguousarray(triangle.T), data @ span
        self._chi2_outside = float(np.sum((data - span @ self._data) ** 2))

    def _misfit(self, points: Floats) -> Floats:
        cosmologies = points[:, :-1] if self._calibrated else points
        misfit: Floats = self.theory.components(cosmologies) @ self._design
        if self._calibrated:
            misfit /= points[:, -1:] ** 2
        misfit -= self._data
        return misfit

    def chi2(self, points: Floats) -> Floats:
        """Of the data alone, at points within the prior."""
        misfit = self._misfit(points)
        return np.asarray(np.einsum("nk,nk->n", misfit, misfit) + self._chi2_outside)

    def residuals(self, points: Floats) -> Floats:
        """Rows whose squares add up to -2 `log_probability`, at points within the prior."""
        outside = np.full((len(points), 1), self._chi2_outside**0.5)
        return np.hstack([self._misfit(points), outside, self.prior.residuals(points)])

    def log_probability(self, points: Floats) -> Floats:
        """Minus infinity outside the prior, where the theory is not asked; NaN where it fails."""
        inside = self.prior.contains(points)
        allowed = points[inside]
        pulls = self.prior.residuals(allowed)
        values = np.full(len(points), -np.inf)
        values[inside] = -0.5 * (self.chi2(allowed) + np.einsum("nk,nk->n", pulls, pulls))
        return values
