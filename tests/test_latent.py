"""The latent-space statistics, against dense formulas and cases with known answers."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from scipy.stats import kstest

import cmbhpc
from cmbhpc.analysis.dependence import dependence
from cmbhpc.analysis.discrimination import class_distances, discriminate
from cmbhpc.analysis.embedding import map_latents
from cmbhpc.analysis.reconstruction import fidelity, reconstruct_with_errors, similarity, traversals
from cmbhpc.experiments.binning import planck_binning
from cmbhpc.experiments.gaussian import Experiment

WHITE = Experiment("white noise", planck_binning(), np.zeros(215), np.eye(215))


class FirstBins:
    """Stands in for a CVAE: the latent is the first `size` bins."""

    def __init__(self, size):
        self.size = size

    def encode(self, band_powers):
        means = np.asarray(band_powers)[..., : self.size]
        return means, 0 * means

    def decode(self, latent):
        return latent @ np.eye(self.size, 215)

    def reconstruct(self, band_powers):
        return self.decode(self.encode(band_powers)[0])


def test_similarity_of_planck_and_its_best_fit_is_the_papers(planck):
    experiment = cmbhpc.load_experiment(planck)
    best = experiment.binning(cmbhpc.read_spectra(next(planck.glob("*minimum-theory*"))))
    assert similarity(experiment, best, experiment.data).mean() == pytest.approx(0.9994, abs=5e-5)
    assert similarity(experiment, best, 2 * best) == pytest.approx([1, 1, 1])


def test_each_kept_direction_costs_one_in_chi2():
    clean = np.concatenate([np.full(150, 10.0), np.zeros(65)])[None]
    found = fidelity(FirstBins(150), WHITE, clean, draws=200, rng=np.random.default_rng(0))
    assert found["delta_chi2"] == pytest.approx([150], rel=0.03)


def test_error_bars_are_the_scatter_of_what_is_kept():
    rng = np.random.default_rng(0)
    rebuilt, error = reconstruct_with_errors(FirstBins(2), WHITE, np.ones(215), draws=2000, rng=rng)
    assert rebuilt[:3].tolist() == [1, 1, 0]
    assert error[:3] == pytest.approx([1, 1, 0], rel=0.06)


def test_traversals_move_one_dimension_by_its_spread():
    population = np.random.default_rng(0).normal(size=(4000, 215)) * np.arange(1, 216)
    changes = traversals(FirstBins(2), np.ones(215), population)
    assert changes[1, :, 1] == pytest.approx(2 * np.arange(-3, 4), rel=0.05)
    assert not changes[1, :, 0].any()


def dense_kernels(values):
    squares, centring = pdist(values, "sqeuclidean"), np.eye(len(values)) - 1 / len(values)
    kernels = (values @ values.T, np.exp(-squareform(squares) / np.median(squares)))
    return [centring @ kernel @ centring for kernel in kernels]


def test_cka_and_hsic_equal_their_dense_forms():
    rng = np.random.default_rng(0)
    parameters = rng.uniform(-1, 1, (120, 3))
    latents = parameters[:, :2] ** [1, 2] + 0.2 * rng.normal(size=(120, 2))
    found = dependence(parameters, latents, permutations=99, rng=np.random.default_rng(1))
    shuffler = np.random.default_rng(1)
    orders = [shuffler.permutation(120) for _ in range(99)]
    for row in range(3):
        for column, side in enumerate([latents[:, :1], latents[:, 1:], latents]):
            pairs = zip(dense_kernels(parameters[:, [row]]), dense_kernels(side), strict=True)
            for key, (a, b) in zip(("linear_cka", "rbf_cka"), pairs, strict=True):
                expected = np.sum(a * b) / np.linalg.norm(a) / np.linalg.norm(b)
                assert found[key][row, column] == pytest.approx(expected, abs=1e-5)
            as_large = sum(np.sum(a[np.ix_(order, order)] * b) >= np.sum(a * b) for order in orders)
            assert found["p_value"][row, column] == pytest.approx((as_large + 1) / 100)
    assert found["linear_cka"][1, 1] < 0.05 < found["rbf_cka"][1, 1]  # a parabola
    assert (found["q_value"][:, :2] < 0.05).tolist() == [[True, False], [False, True], [False] * 2]


def test_hsic_p_values_are_uniform_without_dependence():
    rng = np.random.default_rng(2)
    found = dependence(rng.random((80, 20)), rng.normal(size=(80, 10)), permutations=199, rng=rng)
    assert kstest(found["p_value"][:, :10].ravel(), "uniform").pvalue > 0.01
    assert found["q_value"].min() > 0.05


def test_no_test_beats_neyman_pearson_which_a_matched_filter_meets():
    rng, shift = np.random.default_rng(0), 2.0 * np.eye(215)[0]
    found = discriminate(FirstBins(1), WHITE, 0 * shift, shift, draws=1500, rng=rng)
    null, other = rng.normal(size=(2, 100_000)) + np.array([[0], [2.0]])
    assert found["limit"]["auc"] == pytest.approx(np.mean(other > null), abs=0.003)
    assert found["limit"]["confusion"][1, 1] == pytest.approx(np.mean(other > 1.645), abs=0.005)
    assert found["latent"]["auc"] == pytest.approx(np.mean(abs(other) > abs(null)), abs=0.02)
    assert found["latent"]["roc"][2] == pytest.approx(np.mean(abs(other) > 1.96), abs=0.06)
    assert found["latent"]["confusion"][0, 1] == pytest.approx(0.05, abs=0.02)
    assert 0.8 < found["supervised"]["auc"] < found["limit"]["auc"]


def test_a_ranking_of_classes_holds_only_if_they_differ():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 200, 215))
    alike, apart = (
        class_distances(
            FirstBins(3), WHITE, np.zeros(215), {"a": a, "b": b + gap}, draws=64, rng=rng
        )
        for gap in (0, 10)
    )
    assert 0.3 < alike["a"]["nearest"] < 0.7
    assert apart["a"]["nearest"] == 1
    assert apart["a"]["distance"] == np.linalg.norm(a[:, :3], axis=1).min()
    assert apart["b"]["noise"] == pytest.approx(1, rel=0.3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_new_point_is_placed_in_its_cluster():
    rng, centres = np.random.default_rng(0), 8 * np.eye(3, 5)
    chart = map_latents(centres.repeat(40, axis=0) + rng.normal(size=(120, 5)), seed=0)
    gaps = chart.place(centres)[:, None] - chart.places.reshape(3, 40, 2).mean(axis=1)
    assert np.linalg.norm(gaps, axis=2).argmin(axis=1).tolist() == [0, 1, 2]
    assert chart.r2 > 0.9
