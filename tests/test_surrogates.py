"""The models' public interface, and the fits beneath the emulator."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RBFInterpolator

import cmbhpc
from cmbhpc.errors import InputError
from cmbhpc.experiments.binning import planck_binning
from cmbhpc.interpolation.polynomial import fit_polynomial
from cmbhpc.interpolation.spline import fit_spline


@pytest.fixture(scope="module")
def emulator(tiny_original):
    return cmbhpc.load(tiny_original[0] / "models/emulator")


@pytest.fixture(scope="module")
def cvae(tiny_original):
    return cmbhpc.load(tiny_original[0] / "models/cvae")


def test_the_emulator_stores_its_box_and_error(emulator):
    assert emulator.box == {"H0": (65, 70), "ns": (0.92, 1.01)}
    assert emulator.error["spectra"] == 4
    assert 0 < emulator.error["delta_chi2_max"] < 0.2


def test_scalars_and_arrays_broadcast(emulator, cvae):
    grid = {"H0": np.array([[65.0], [70.0]]), "ns": [0.93, 0.95, 0.97]}
    one = {"H0": 70, "ns": 0.95, "tau": 0.054}
    assert emulator.spectra(grid).te.shape == (2, 3, 2507)
    assert emulator.spectra(grid).te[1, 1] == pytest.approx(emulator.spectra(one).te)
    assert cvae.band_powers(grid)[1, 1] == pytest.approx(cvae.band_powers(one))


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"H0": [67, 70.01], "ns": 0.96}, "H0 = 70.01 is outside"),
        ({"H0": np.nan, "ns": 0.96}, "H0 = nan"),
        ({"H0": 67}, "also needs ns"),
        ({"H0": 67, "ns": 0.96, "tau": 0.06}, "tau = 0.054 only"),
        ({"H0": 67, "n_s": 0.96}, "did you mean 'ns'"),
    ],
)
def test_points_outside_the_box_are_refused(emulator, cvae, point, message):
    for predict in (emulator.spectra, cvae.band_powers):
        with pytest.raises(InputError, match=message):
            predict(point)


def test_the_cvae_compresses_and_restores(emulator, cvae):
    clean = planck_binning()(emulator.spectra({"H0": [66, 69], "ns": [0.99, 0.94]}))
    means, widths = cvae.encode(clean)
    assert means.shape == widths.shape == (2, 2)
    assert np.abs(cvae.decode(means) - clean).max() < 0.05 * np.abs(clean[0] - clean[1]).max()
    with pytest.raises(InputError, match="215 band powers"):
        cvae.encode(clean[:, :83])


@given(seed=st.integers(0, 1000), variables=st.integers(1, 4))
def test_a_polynomial_is_recovered_exactly(seed, variables):
    rng = np.random.default_rng(seed)
    mixing, x = rng.normal(size=(variables, 2)), rng.uniform(2, 3, (220, variables))
    y = (x @ mixing) ** 3
    fit = fit_polynomial(x[:200], y[:200], tolerance=1e-18)
    assert fit(x[200:]) == pytest.approx(y[200:], abs=1e-6)


def test_the_spline_is_scipys_quintic():
    x = np.random.default_rng(0).random((120, 2))
    y = np.sin(4 * x[:, :1]) + x[:, 1:] ** 3
    spline = fit_spline(x[:100], y[:100])
    reference = RBFInterpolator(x[:100] * spline.scales, y[:100], kernel="quintic")
    assert spline(x[100:]) == pytest.approx(reference(x[100:] * spline.scales), abs=1e-4)
    assert spline(x[100:]) == pytest.approx(y[100:], abs=5e-3)
