"""The sampler and its verdicts, on posteriors that are known in closed form."""

import subprocess
import sys

import emcee
import numpy as np
import pytest
from scipy import signal, stats

from cmbhpc.box import Box
from cmbhpc.experiments.binning import planck_binning
from cmbhpc.experiments.gaussian import Experiment
from cmbhpc.inference.convergence import (
    Diagnosis,
    after_burn_in,
    autocorrelation_time,
    split_rhat,
)
from cmbhpc.inference.moves import make_move
from cmbhpc.inference.posterior import Posterior, Prior
from cmbhpc.inference.sampler import Sampler
from cmbhpc.inference.summary import check_against, check_problems, constraints, cut_offs
from cmbhpc.inference.theories import Theory
from cmbhpc.runtime.pools import open_pool
from cmbhpc.runtime.world import World
from cmbhpc.settings.schema import Sample

BASIS = np.random.default_rng(0).normal(size=(2, 215)) + 2
EXPERIMENT = Experiment("linear", planck_binning(), np.array([0.0, 1.0]) @ BASIS, np.eye(215))
COVARIANCE = np.linalg.inv(BASIS @ BASIS.T)
WIDE = {"omk": (-1.0, 1.0), "ns": (0.0, 2.0)}


def run(path, ranges=WIDE, *, seed=0, slow=False, components=np.array, **options):
    settings = Sample(**{"calibration": 0, "surrogate": {"walkers": 32}} | options)
    prior = Prior.from_settings(Box(ranges, {}), settings)
    posteriors = {"emulator": Posterior(Theory(components, BASIS, slow), EXPERIMENT, prior)}
    with open_pool("serial", World(), posteriors, processes=1) as workers:
        chain, diagnosis = Sampler(workers, posteriors, "emulator", settings, seed).run(path)
    return chain, diagnosis, after_burn_in(chain.samples).reshape(-1, len(prior.names)), prior


@pytest.mark.parametrize("move", ["de", "stretch"])
def test_a_gaussian_is_recovered(tmp_path, move):
    chain, diagnosis, samples, prior = run(tmp_path / "c", move=move)
    assert diagnosis.ess >= 2000
    independent = after_burn_in(chain.samples)[:: 2 * round(diagnosis.autocorrelation_time)]
    white = (independent.reshape(-1, 2) - [0, 1]) @ np.linalg.cholesky(BASIS @ BASIS.T)
    assert min(stats.kstest(column, "norm").pvalue for column in white.T) > 0.01
    assert np.cov(samples.T) == pytest.approx(COVARIANCE, rel=0.1)
    assert chain.peak_chi2 < 0.05
    assert cut_offs(samples, prior) == []


def test_effective_samples_predict_the_scatter_of_means(tmp_path):
    small = {"walkers": 16, "min_ess": 300}
    runs = [run(tmp_path / str(seed), seed=seed, surrogate=small) for seed in range(40)]
    pulls = [samples[:, 0].mean() * np.sqrt(d.ess / COVARIANCE[0, 0]) for _, d, samples, _ in runs]
    assert 0.65 < np.sqrt(np.mean(np.square(pulls))) < 1.25


def test_the_folded_posterior_is_the_plain_one():
    settings = Sample(priors={"ns": (0.9, 0.02)}, calibration=0.01)
    prior = Prior.from_settings(Box(WIDE, {}), settings)
    noisy = Experiment("x", planck_binning(), np.cos(np.arange(215)), np.eye(215) + 0.5, ("te",))
    posterior = Posterior(Theory(np.array, BASIS), noisy, prior)
    points = np.array([[0.1, 0.95, 1.02], [1.1, 0.95, 1.0]])
    misfit = (points[0, :2] @ BASIS / 1.02**2 - noisy.data)[83:149]
    expected = misfit @ np.linalg.solve(np.eye(66) + 0.5, misfit) + 2.5**2 + 2**2
    assert posterior.log_probability(points) == pytest.approx([-expected / 2, -np.inf])
    assert np.sum(posterior.residuals(points[:1]) ** 2) == pytest.approx(expected)


def test_an_edge_of_the_box_is_a_cut_but_a_declared_bound_is_a_limit(tmp_path):
    half = WIDE | {"omk": (0.0, 1.0)}
    _, _, samples, prior = run(tmp_path / "c", half)
    (problem,) = cut_offs(samples, prior)
    assert "omk is cut off by the box at 0" in problem

    _, _, samples, prior = run(tmp_path / "c", half, bounds={"omk": (0, np.inf)})
    assert cut_offs(samples, prior) == []
    found = constraints(samples, prior)
    assert (found["omk"]["kind"], found["ns"]["kind"]) == ("upper limit", "measured")
    assert found["omk"]["limit"] == pytest.approx(1.96 * COVARIANCE[0, 0] ** 0.5, rel=0.05)


@pytest.mark.parametrize(("edge", "cut"), [(4.5, True), (8.0, False)])
def test_a_limit_needs_room_for_its_tail(edge, cut):
    samples = np.random.default_rng(0).exponential(size=(50_000, 1))
    settings = Sample(bounds={"r": (0, np.inf)}, calibration=0)
    prior = Prior.from_settings(Box({"r": (0, edge)}, {}), settings)
    assert bool(cut_offs(samples[samples[:, 0] < edge], prior)) == cut


@pytest.mark.parametrize(
    ("bounds", "kind"),
    [
        ((-2.6, 2.6), "measured"),
        ((-1, 9), "upper limit"),
        ((-9, 1), "lower limit"),
        ((-1, 1), "bounded"),
    ],
)
def test_only_a_bound_near_the_peak_makes_a_limit(bounds, kind):
    samples = stats.truncnorm(*bounds).rvs((20_000, 1), random_state=0)
    prior = Prior.from_settings(
        Box({"wa": (-9, 9)}, {}), Sample(bounds={"wa": bounds}, calibration=0)
    )
    assert constraints(samples, prior)["wa"]["kind"] == kind


def test_a_peak_far_outside_the_box_is_a_cut(tmp_path):
    _, _, samples, prior = run(tmp_path / "c", WIDE | {"ns": (1.5, 2.0)})
    assert any("ns is cut off by the box at 1.5" in line for line in cut_offs(samples, prior))


def test_points_where_the_theory_fails_are_counted_and_rejected(tmp_path):
    def fails_above(points):
        return np.where(points[:, :1] > 0.05, np.nan, points)

    chain, _, samples, _ = run(tmp_path / "c", components=fails_above)
    assert chain.cost.failures > 0.05 * chain.cost.evaluations
    assert samples[:, 0].max() <= 0.05
    assert np.isfinite(chain.log_probability).all()


def test_a_slow_chain_resumes_exactly(tmp_path):
    def to(steps, name):
        limits = {"walkers": 8, "max_steps": steps}
        return run(tmp_path / name, slow=True, surrogate=limits, checkpoint_seconds=0)[0]

    to(7, "stopped")
    resumed, straight = to(15, "stopped"), to(15, "straight")
    assert np.array_equal(resumed.samples, straight.samples)
    assert resumed.cost.evaluations == straight.cost.evaluations > 14 * 16 * 0.9


def autoregressive(memory, steps=2000):
    noise = np.random.default_rng(1).normal(size=(steps + 200, 2, 32, 1))
    return signal.lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=0)[200:]


@pytest.mark.parametrize("memory", [0.0, 0.5, 0.9])
def test_autocorrelation_time(memory):
    expected = (1 + memory) / (1 - memory)
    assert autocorrelation_time(autoregressive(memory)) == pytest.approx(expected, rel=0.1)


def test_rhat_sees_shifts_widths_and_drifts():
    good = autoregressive(0.5)
    second, late = np.arange(2)[:, None, None], np.linspace(0, 1, 2000)[:, None, None, None]
    assert split_rhat(good) < 1.001
    for bad in (good + 0.5 * second, good * (1 + second), good + late):
        assert split_rhat(bad) > 1.02


def test_short_chains_and_stuck_walkers_do_not_converge():
    criteria, chain = {"min_ess": 100, "max_rhat": 1.1}, autoregressive(0.9)
    assert Diagnosis.of(chain).shortfalls(**criteria) == []
    assert "too few" in Diagnosis.of(chain[:150]).shortfalls(**criteria)[0]
    chain[:, 0, 0] = 0.0
    assert Diagnosis.of(chain).shortfalls(**criteria) == ["1 walkers never moved"]


@pytest.mark.parametrize(("bias", "refused"), [(0.1, False), (0.5, True), (4.0, True)])
def test_the_check_measures_a_biased_surrogate(bias, refused):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(5000, 2))
    check = check_against(
        lambda points: 7 - 0.5 * ((points - [0, bias]) ** 2).sum(axis=1),
        samples,
        -0.5 * (samples**2).sum(axis=1),
        ("a", "b"),
        count=64,
        rng=rng,
    )
    assert bool(check_problems(check, max_shift=0.3)) == refused
    if bias < 1:
        assert check["shifts"] == pytest.approx({"a": 0, "b": bias}, abs=0.4 * bias)


def test_a_straightened_move_keeps_the_distribution():
    """Without its Jacobian, the mean of the second coordinate would be off by one half."""

    def straighten(points):
        return np.column_stack([np.exp(points[:, 1] / 2), np.ones(len(points))])

    np.random.seed(0)  # noqa: NPY002
    move = make_move("de", straighten)
    sampler = emcee.EnsembleSampler(
        200, 2, lambda x: -(x**2).sum(1) / 2, moves=move, vectorize=True
    )
    sampler.run_mcmc(np.random.default_rng(0).normal(size=(200, 2)), 400)
    assert sampler.get_chain(flat=True).mean(axis=0) == pytest.approx([0, 0], abs=0.06)
    assert sampler.get_chain(flat=True).std(axis=0) == pytest.approx([1, 1], abs=0.05)


def test_a_pool_ends_although_its_workers_outlive_sigterm():
    script = """if True:
        import time
        from cmbhpc.runtime.pools import open_pool
        from cmbhpc.runtime.stopping import stop_requests
        from cmbhpc.runtime.world import World
        with stop_requests(), open_pool("multiprocessing", World(), None, processes=2) as workers:
            workers._pool.map_async(time.sleep, [300, 300], chunksize=1)
            time.sleep(0.3)"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
