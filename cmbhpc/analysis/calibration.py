"""Rescale predicted standard deviations so that they match the errors on the validation set.

Arrays are (rows, targets). Neither method moves a mean or a correlation.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

from cmbhpc.arrays import Array, Floats

METHODS = ("uncalibrated", "variance_scaling", "gp_normal")
INTERVALS = (68, 95)  # per cent
_INDUCING_POINTS = 128
_LENGTHS = (0.5, 1.0, 2.0, 4.0)  # in standard deviations of the predicted means
_AMPLITUDES = (0.0, 0.1, 0.3, 1.0)  # of the log variance


def variance_scaling(mean: Floats, std: Floats, truth: Floats) -> Floats:
    """The one factor on each target's standard deviation that maximises the likelihood."""
    return np.asarray(np.sqrt(np.mean(((truth - mean) / std) ** 2, axis=0)))


def reach(pulls: Floats) -> Floats:
    """What a new row's pull stays below, with the probabilities `INTERVALS`."""
    return np.asarray(np.percentile(pulls, INTERVALS, axis=0, method="weibull"))


@dataclass(frozen=True, eq=False)
class GpNormal:
    """A Gaussian process over predictions gives each its own factor.

    The model is GP-Normal (Kueppers et al. 2022, as in netcal), with its kernel between Gaussians.
    Here the process scatters about `variance_scaling`, and is fitted by Laplace's approximation,
    whose evidence chooses the length and the amplitude: with nothing to gain, nothing changes.
    """

    unit: Floats
    inducing: Floats  # (2, points, targets): means and variances
    lengths: Floats
    weights: Floats  # (targets, points)
    levels: Floats

    @classmethod
    def fit(cls, mean: Floats, std: Floats, truth: Floats, *, worth: float = 1.0) -> GpNormal:
        """`worth` is the share of the rows that are independent."""
        unit, squares = mean.std(axis=0) + 1e-300, ((truth - mean) / std) ** 2
        inputs = np.array([mean / unit, (std / unit) ** 2])
        chosen = np.linspace(0, len(mean) - 1, min(_INDUCING_POINTS, len(mean))).astype(int)
        inducing, candidates = inputs[:, chosen], []
        for length in _LENGTHS:
            values, vectors = np.linalg.eigh(_kernel(inducing, inducing, length))
            whitening = (vectors / np.sqrt(np.abs(values) + 1e-300))[:, values > 1e-6 * values[-1]]
            candidates.append((length, whitening, _kernel(inputs, inducing, length) @ whitening))
        fits = []
        for column in squares.T:
            tried = [
                (*_laplace(amplitude * basis, column, worth), length, amplitude * whitening)
                for length, whitening, basis in candidates
                for amplitude in _AMPLITUDES
            ]
            _, solution, length, whitening = max(tried, key=lambda fit: fit[0])
            fits.append((length, whitening @ solution[1:], solution[0]))
        return cls(unit, inducing, *map(np.array, zip(*fits, strict=True)))

    def factors(self, mean: Floats, std: Floats) -> Floats:
        inputs = np.array([mean / self.unit, (std / self.unit) ** 2])
        kernels = {length: _kernel(inputs, self.inducing, length) for length in set(self.lengths)}
        logs = [kernels[n] @ weights for n, weights in zip(self.lengths, self.weights, strict=True)]
        return np.asarray(np.exp((self.levels + np.array(logs).T) / 2))

    def to_arrays(self) -> dict[str, Array]:
        return {f"gp_normal.{field.name}": getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> GpNormal:
        return cls(*(arrays[f"gp_normal.{field.name}"] for field in fields(cls)))


def _kernel(first: Floats, second: Floats, length: float) -> Floats:
    """The squared-exponential kernel, averaged over both Gaussians."""
    variance = first[1][:, None] + second[1] + length**2
    terms = (first[0][:, None] - second[0]) ** 2 / variance + np.log(variance / length**2)
    return np.asarray(np.exp(-terms.sum(axis=-1) / 2))


def _laplace(basis: Floats, squares: Floats, worth: float) -> tuple[float, Floats]:
    """The log evidence and the best (level, weights) of log variance = level + basis @ weights."""
    design = np.column_stack([np.ones(len(basis)), basis])
    prior = np.diag([0.0, *np.ones(basis.shape[1])])
    solution = np.zeros(len(prior))
    solution[0] = np.log(squares.mean())
    for _ in range(100):  # Newton's steps on a convex problem
        logs = design @ solution
        ratios = squares * np.exp(-logs)
        curvature = worth / 2 * (design.T * ratios) @ design + prior
        step = np.linalg.solve(curvature, worth / 2 * design.T @ (ratios - 1) - prior @ solution)
        if (largest := np.abs(design @ step).max()) < 1e-4:
            break
        solution += step / max(1.0, largest)
    misfit = worth * np.sum(logs + ratios) + solution @ prior @ solution
    return float(-misfit - np.linalg.slogdet(curvature)[1]) / 2, solution


@dataclass(frozen=True, eq=False)
class Calibrators:
    """Both methods, and intervals for each, all from the same rows.

    Attributes
    ----------
    reaches : (`METHODS`, `INTERVALS`, targets)
        The half-widths, in standard deviations, that held the truth as often as they should.
        A posterior that fills its prior is far from Gaussian, and 1 and 2 would not do.
    """

    scaling: Floats
    process: GpNormal
    reaches: Floats

    @classmethod
    def fit(cls, mean: Floats, std: Floats, truth: Floats, *, worth: float = 1.0) -> Calibrators:
        process = GpNormal.fit(mean, std, truth, worth=worth)
        fitted = cls(variance_scaling(mean, std, truth), process, np.empty(0))
        pulls = [(truth - mean) / std / fitted.factors(method, mean, std) for method in METHODS]
        return replace(fitted, reaches=np.array([reach(np.abs(each)) for each in pulls]))

    def factors(self, method: str, mean: Floats, std: Floats) -> Floats:
        if method == "gp_normal":
            return self.process.factors(mean, std)
        return np.ones_like(std) * (self.scaling if method == "variance_scaling" else 1.0)

    def to_arrays(self) -> dict[str, Array]:
        return {
            "variance_scaling": self.scaling,
            "reaches": self.reaches,
        } | self.process.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Calibrators:
        return cls(arrays["variance_scaling"], GpNormal.from_arrays(arrays), arrays["reaches"])
