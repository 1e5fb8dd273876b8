"""Calibration and scores, on made-up predictions whose true errors are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbhpc.analysis.calibration import METHODS, Calibrators, GpNormal, variance_scaling
from cmbhpc.analysis.scores import LEVELS, accuracy, coverage, honesty, tarp


def overconfident(seed, slope=0.35, rows=2000):
    rng = np.random.default_rng(seed)
    mean, std = rng.uniform(-2, 2, (rows, 1)), rng.uniform(0.05, 0.15, (rows, 1))
    return mean, std, mean + std * 1.5 * np.exp(slope * mean) * rng.standard_normal((rows, 1))


def test_both_methods_agree_with_netcal():
    """netcal 1.4.0 (Kueppers et al.); GPNormal with 12 points, 128 samples and 60 epochs."""
    mean, std = np.linspace(-1.5, 1.5, 5)[:, None], np.full((5, 1), 0.1)
    assert variance_scaling(*overconfident(0)) == pytest.approx(1.710595, rel=1e-4)
    found = GpNormal.fit(*overconfident(0)).factors(mean, std).ravel()
    assert found == pytest.approx([0.9881, 1.1089, 1.4449, 1.9808, 2.4598], rel=0.06)


def test_gp_normal_mends_what_one_factor_cannot():
    fitted = Calibrators.from_arrays(Calibrators.fit(*overconfident(0)).to_arrays())
    mean, std, truth = overconfident(1, rows=8000)
    high = mean[:, 0] > 1
    covered = {
        method: coverage(((truth - mean) / std / fitted.factors(method, mean, std))[high], 0.68)
        for method in METHODS
    }
    assert covered["uncalibrated"] < covered["variance_scaling"] < 0.56
    assert covered["gp_normal"] == pytest.approx(0.68, abs=0.04)


def test_gp_normal_invents_no_structure():
    mean, std, truth = overconfident(2, slope=0)
    assert GpNormal.fit(mean, std, truth).factors(mean, std) == pytest.approx(1.5, rel=0.06)


@given(scale=st.floats(1e-10, 1e3), shift=st.floats(-10, 10))
def test_calibration_does_not_depend_on_units(scale, shift):
    mean, std, truth = overconfident(3, rows=40)
    moved = scale * (mean + shift), scale * std, scale * (truth + shift)
    expected = GpNormal.fit(mean, std, truth).factors(mean, std)
    assert GpNormal.fit(*moved).factors(*moved[:2]) == pytest.approx(expected, rel=1e-3)


def test_intervals_suit_a_posterior_that_fills_its_prior():
    rng = np.random.default_rng(0)
    mean, std = 1e-3 * rng.normal(size=(4000, 1)), np.full((4000, 1), 3**-0.5)
    reaches = Calibrators.fit(mean, std, rng.uniform(-1, 1, (4000, 1))).reaches[0]
    assert reaches.ravel() * 3**-0.5 == pytest.approx([0.68, 0.95], abs=0.02)


def correlated(rows=3000):
    rng, covariance = np.random.default_rng(0), 1e-4 * np.array([[1, 1.9], [1.9, 4]])
    mean = rng.random((rows, 2))
    errors = rng.multivariate_normal([0, 0], covariance, rows)
    return mean, np.tile(covariance, (rows, 1, 1)), mean + errors


def test_scores_of_honest_predictions():
    mean, covariance, truth = correlated()
    widths = np.array([0.5, 1.0])
    found = honesty(mean, covariance, truth, widths, np.random.default_rng(0))
    entropy = np.linalg.slogdet(2 * np.pi * np.e * covariance[0])[1] / 2 - np.log(0.5)
    assert found["nll"] == pytest.approx(entropy, abs=0.06)
    assert found["coverage_68"] + found["coverage_95"] == pytest.approx(
        [0.68, 0.68, 0.95, 0.95], abs=0.025
    )
    assert np.abs(np.array([*found["reliability"], found["tarp"]]) - LEVELS).max() < 0.03
    scores = accuracy(mean, truth, widths)
    assert 1 - np.array(scores["r2"]) == pytest.approx([12e-4, 48e-4], rel=0.1)
    assert (scores["mse"], scores["mae"]) == pytest.approx((4e-4, 0.02 * 0.798), rel=0.06)


@pytest.mark.parametrize("factor", [[[1, -1], [-1, 1]], 0.4, 2.5])
def test_tarp_sees_wrong_correlations_and_widths(factor):
    mean, covariance, truth = correlated()
    found = tarp(mean, covariance * factor, truth, np.random.default_rng(0))
    assert np.abs(found - LEVELS).max() > 0.06
