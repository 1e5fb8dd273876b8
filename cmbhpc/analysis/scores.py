"""How good Gaussian predictions are. Means and truths are (rows, targets)."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from cmbhpc.arrays import Floats

LEVELS = np.linspace(0, 1, 21)
_TARP_SAMPLES = 400


def r_squared(mean: Floats, truth: Floats) -> Floats:
    return np.asarray(1 - np.mean((mean - truth) ** 2, axis=0) / truth.var(axis=0))


def coverage(pulls: Floats, level: float) -> Floats:
    """The share of central intervals of this probability that hold the truth."""
    return np.asarray(np.mean(np.abs(pulls) <= ndtri((1 + level) / 2), axis=0))


def tarp(mean: Floats, covariance: Floats, truth: Floats, rng: np.random.Generator) -> Floats:
    """Joint coverage at `LEVELS`, by balls about random points (Lemos et al. 2023, TARP).

    Distances are in units of each prediction's own errors, and the points lie within a few of
    them. Points from the whole prior would test one direction only of a narrow posterior.
    """
    std = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    roots = np.linalg.cholesky(covariance / std[:, :, None] / std[:, None, :])
    ranks = []
    for root, actual in zip(roots, (truth - mean) / std, strict=True):
        reference = rng.standard_normal(len(root))
        samples = rng.standard_normal((_TARP_SAMPLES, len(root))) @ root.T
        closer = np.sum((samples - reference) ** 2, axis=1) < np.sum((actual - reference) ** 2)
        ranks.append((closer.sum() + rng.random()) / (_TARP_SAMPLES + 1))
    return np.asarray(np.mean(np.array(ranks)[:, None] <= LEVELS, axis=0))


def accuracy(mean: Floats, truth: Floats, widths: Floats) -> dict[str, Any]:
    """MSE and MAE are of targets scaled by `widths`, the prior's standard deviations."""
    errors = (mean - truth) / widths
    return {
        "r2": r_squared(mean, truth).tolist(),
        "mse": float(np.mean(errors**2)),
        "mae": float(np.mean(np.abs(errors))),
    }


def honesty(
    mean: Floats, covariance: Floats, truth: Floats, widths: Floats, rng: np.random.Generator
) -> dict[str, Any]:
    """The NLL of targets scaled by `widths`, and how often the truth lies where it should."""
    errors, covariance = (truth - mean) / widths, covariance / np.outer(widths, widths)
    pulls = errors / np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    chi2 = np.sum(errors * np.linalg.solve(covariance, errors[..., None])[..., 0], axis=1)
    return {
        "nll": float(np.mean(chi2 + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2),
        "coverage_68": coverage(pulls, 0.68).tolist(),
        "coverage_95": coverage(pulls, 0.95).tolist(),
        "reliability": np.mean(ndtr(pulls)[..., None] <= LEVELS, axis=0).tolist(),
        "tarp": tarp(mean / widths, covariance, truth / widths, rng).tolist(),
    }
