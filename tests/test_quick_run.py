"""The main job with its defaults, on Planck's data, against posteriors found elsewhere."""

import shutil

import getdist
import numpy as np
import pytest
from helpers import cli, result
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import least_squares

import cmbhpc
from cmbhpc.spectra import knox_variance

NAMES = ("H0", "ombh2", "omch2", "tau", "logA", "ns")
# Means and widths from an independent implementation, with the same priors.
REFERENCE = {
    "binned": (
        (67.49, 0.02239, 0.11960, 0.0571, 3.0502, 0.9667),
        (0.58, 0.00013, 0.00132, 0.0082, 0.0169, 0.0037),
    ),
    "binned tt": (
        (66.80, 0.02224, 0.12110, 0.0557, 3.0509, 0.9637),
        (0.92, 0.00019, 0.00215, 0.0084, 0.0175, 0.0052),
    ),
    "plik-lite": (
        (67.08, 0.02234, 0.12058, 0.0566, 3.0504, 0.9629),
        (0.61, 0.00015, 0.00138, 0.0083, 0.0171, 0.0044),
    ),
}


@pytest.fixture
def models(quick, tmp_path):
    """The quick run's models and settings, without its gigabyte of rows."""
    shutil.copytree(quick[0], tmp_path / "run", ignore=shutil.ignore_patterns("binned", "chains"))
    return tmp_path / "run"


def assert_matches(found, reference, sigmas):
    assert found["accepted"]
    means, widths = (np.array([found["parameters"][n][k] for n in NAMES]) for k in ("mean", "std"))
    assert np.abs((means - reference[0]) / reference[1]).max() < sigmas
    assert widths == pytest.approx(reference[1], rel=0.1)


@pytest.mark.parametrize(("theory", "sigmas"), [("emulator", 0.1), ("cvae", 0.25)])
def test_posterior_on_binned_spectra(quick, theory, sigmas):
    found = result(quick[0], theory)
    assert_matches(found, REFERENCE["binned"], sigmas)
    assert found["convergence"]["ess"] >= 2000
    assert max(map(abs, found["check"]["shifts"].values())) < sigmas


@pytest.mark.parametrize(("theory", "sigmas"), [("emulator", 0.1), ("cvae", 0.25)])
def test_posterior_on_temperature_alone(models, theory, sigmas):
    cli(f"sample --theory {theory}", models, "data.spectra=[tt]", "sample.check_points=16")
    assert_matches(result(models, theory), REFERENCE["binned tt"], sigmas)


def test_posterior_on_plik_lite(models, plik):
    cli("sample", models, "sample.check_points=16", options=("--planck", plik))
    assert_matches(result(models, "emulator"), REFERENCE["plik-lite"], 0.1)
    refusal = cli("sample --theory cvae", models, code=2)
    assert "from other settings" in refusal
    assert "cmbhpc train cvae" in refusal


def test_it_ends_with_tables_and_a_plot(quick):
    out, log = quick
    assert "on 2 ranks" in log
    assert "on 2 x cpu" in log or "x cuda" in log
    assert f"{result(out, 'emulator')['parameters']['H0']['mean']:.2f} +- 0." in log
    assert "\x1b" not in log
    assert "Warning" not in log
    assert (out / "results/triangle.png").read_bytes().startswith(b"\x89PNG")


def test_the_time_boxed_camb_chain_is_no_result(quick):
    out, log = quick
    assert result(out, "camb")["parameters"] is None
    assert not list(out.glob("chains/camb*"))
    assert log.count(" projected") >= 3  # its rate, and both surrogates' ratios to it


def test_getdist_reads_the_chains(quick):
    samples = getdist.loadMCSamples(str(quick[0] / "chains/emulator"), no_cache=True)
    for name, found in result(quick[0], "emulator")["parameters"].items():
        assert samples.mean(name) == pytest.approx(found["mean"], abs=0.02 * found["std"])
        assert samples.std(name) == pytest.approx(found["std"], rel=0.02)


def test_cvae_accuracy_on_camb_spectra(quick):
    errors = result(quick[0], "report")["accuracy"]["delta_chi2"]
    assert errors["cvae, from parameters"]["median"] <= 0.3
    assert 3 < errors["cvae, from noisy spectra"]["median"] <= 7  # below 3, noise was not added


def test_emulator_accuracy_on_fresh_camb_spectra(quick, plik, fresh_spectra):
    rows = fresh_spectra
    emulator, experiment = cmbhpc.load(quick[0] / "models/emulator"), cmbhpc.load_experiment(plik)
    found = emulator.spectra({name: rows[name][:] for name in NAMES})
    truth = cmbhpc.Spectra(rows["ell"], *(rows[kind][:] for kind in ("tt", "te", "ee")))

    assert len(cmbhpc.open_dataset(quick[0] / "data/spectra")) <= 400
    assert np.array_equal(found.ell, np.arange(2, 2509))
    errors = experiment.error_figures(experiment.binning(found), experiment.binning(truth))
    assert errors["median"] <= 0.02
    assert errors["p99"] <= 0.2
    low = truth.stacked()[..., :28]
    cosmic = np.sqrt(knox_variance(found.ell[:28], low))
    assert np.abs((found.stacked()[..., :28] - low) / cosmic).max() < 0.1


def test_the_training_rows_are_marked_as_emulated(quick):
    rows = cmbhpc.open_dataset(quick[0] / "data/binned")
    assert (len(rows), rows.manifest["source"]) == (1_000_000, "emulated")
    assert [rows[kind].shape[1] for kind in ("tt", "te", "ee")] == [83, 66, 66]


def test_an_upper_limit_on_the_field_from_plik_lite(models, plik):
    """Against a profile likelihood that is built from the public functions."""
    field = ("sample.field.B1Mpc=[0, 8]", "sample.field.beta=17", "sample.check_points=16")
    assert "(95%)" in cli("sample", models, *field, options=("--planck", plik))
    found = result(models, "emulator")["parameters"]
    assert found["B1Mpc"]["kind"] == "upper limit"

    emulator, experiment = cmbhpc.load(models / "models/emulator"), cmbhpc.load_experiment(plik)
    modes = cmbhpc.pmf_spectra(B1Mpc=1, beta=17, lmax=2508).values()
    unit = sum(mode.stacked() for mode in modes)

    def chi2(strength):
        def misfit(pulls):
            point = {
                n: found[n]["mean"] + found[n]["std"] * p for n, p in zip(NAMES, pulls, strict=True)
            }
            total = emulator.spectra(point).stacked() + strength**4 * unit
            theory = experiment.binning(cmbhpc.Spectra.from_stacked(emulator.ell, total))
            return [*experiment.whiten(theory - experiment.data), (point["tau"] - 0.0506) / 0.0086]

        return 2 * least_squares(misfit, np.zeros(6)).cost

    strengths = np.linspace(0, 1.4 * found["B1Mpc"]["limit"], 29)
    profile = np.array([chi2(strength) for strength in strengths])
    below = cumulative_trapezoid(np.exp((profile.min() - profile) / 2), strengths, initial=0)
    expected = np.interp(0.95, below / below[-1], strengths)
    assert found["B1Mpc"]["limit"] == pytest.approx(expected, rel=0.04)
