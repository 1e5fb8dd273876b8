"""`cmbhpc score`, with the quick run's emulator, on Planck's data and on CAMB's spectra."""

import json
import shutil
import sys

import numpy as np
import pytest
from helpers import execute
from scipy.stats import kstest

import cmbhpc
from cmbhpc.analysis.anomaly import Detector
from cmbhpc.analysis.patterns import Signatures
from cmbhpc.cli import main
from cmbhpc.errors import InputError
from cmbhpc.experiments.planck import BINNED_FILES
from cmbhpc.parameters import FIDUCIAL
from cmbhpc.physics.departures import OSCILLATION_FREQUENCY, departed_spectra
from cmbhpc.store.tensors import load_tensors


@pytest.fixture(scope="module")
def run(quick):
    return quick[0]


@pytest.fixture(scope="module")
def detector(run, planck):
    cmbhpc.score(planck, run)
    changes, facts = load_tensors(run / "data/signatures/signatures.safetensors")
    emulator = cmbhpc.load(run / "models/emulator")
    return Detector(
        emulator, Signatures(changes, facts["theta_star"]), cmbhpc.load_experiment(planck)
    )


@pytest.fixture
def planck_files(planck, tmp_path):
    return [shutil.copy(planck / name, tmp_path) for name in BINNED_FILES.values()]


def test_planck_is_not_flagged(run, planck, plik, planck_files):
    command = [sys.executable, "-m", "cmbhpc", "score", *planck_files, "--out", run, "--json"]
    found = json.loads(execute(command))
    assert found["p_value"] > 0.05
    assert (found["regions"], found["extensions"], found["power"]) == ([], [], None)
    assert found["parameters"]["ombh2"] == pytest.approx(0.0224, abs=0.0002)
    assert found["p_value"] == cmbhpc.score(planck, run).p_value
    assert cmbhpc.score(plik, run).p_value > 0.05
    assert cmbhpc.score(planck_files[0], run).degrees_of_freedom == 83 - 6


@pytest.mark.parametrize("first", [8, 30, 60])
def test_three_raised_bins_are_found_in_their_place(run, planck_files, first, capsys):
    table = np.loadtxt(planck_files[0])
    table[first : first + 3, 1] += 5 * table[first : first + 3, 2]
    np.savetxt(planck_files[0], table, header="l Dl -dDl +dDl BestFit")
    found = cmbhpc.score(planck_files, run)
    place = [30 * (first + 1), 30 * (first + 4) - 1]
    assert found.p_value < 1e-3
    assert (found.regions[0]["spectrum"], found.regions[0]["ell"]) == ("tt", place)
    assert found.regions[0]["sigma"] > 5
    assert found.extensions == []

    assert main(["score", *map(str, planck_files), "--out", str(run)]) == 0
    text = capsys.readouterr().out
    assert "ANOMALOUS" in text
    assert "{} to {}".format(*place) in text


def test_p_values_are_uniform_for_fresh_lcdm_skies(detector, planck, fresh_spectra):
    experiment, rng = cmbhpc.load_experiment(planck), np.random.default_rng(0)
    spectra = cmbhpc.Spectra(
        fresh_spectra["ell"], *(fresh_spectra[k][:] for k in ("tt", "te", "ee"))
    )
    skies = experiment.with_noise(experiment.binning(spectra), rng=rng, draws=10).reshape(-1, 215)
    p_values = np.array([detector.p_value(sky, rng=rng, simulations=399) for sky in skies])
    assert kstest(p_values, "uniform").pvalue > 0.01
    assert np.mean(p_values <= 0.05) == pytest.approx(0.05, abs=0.015)


def test_a_corner_of_the_box_raises_no_more_alarms(run):
    box = cmbhpc.load(run / "models/emulator").box
    for side in (0, 1):
        corner = {name: span[(side + n) % 2] for n, (name, span) in enumerate(box.items())}
        found = cmbhpc.score(cmbhpc.camb_spectra(corner), run)
        assert found.noise_free
        assert found.power == pytest.approx(0.05, abs=0.025)
        assert found.parameters["H0"] == pytest.approx(corner["H0"], abs=0.2)


def test_the_power_of_a_theory_spectrum_is_how_often_its_noisy_copies_are_flagged(
    run, detector, planck
):
    sky = departed_spectra(FIDUCIAL, "bump", 0.03, lmax=2508)
    experiment, rng = cmbhpc.load_experiment(planck), np.random.default_rng(1)
    copies = experiment.with_noise(experiment.binning(sky), rng=rng, draws=200)
    flagged = np.mean([detector.p_value(each, rng=rng, simulations=399) <= 0.05 for each in copies])
    assert 0.2 < flagged < 0.95
    assert cmbhpc.score(sky, run).power == pytest.approx(flagged, abs=0.1)


@pytest.mark.parametrize(
    ("name", "value", "direction"),
    [("Alens", 0.3, "lower"), ("nnu", 6, "higher"), ("nrun", -0.06, "lower")],
)
def test_the_residual_points_to_its_cause(run, name, value, direction):
    elsewhere = FIDUCIAL | {
        "H0": 78.0 if name == "nnu" else 60.0
    }  # not where the signatures were made
    found = cmbhpc.score(departed_spectra(elsewhere, name, value, lmax=2508), run)
    assert found.anomalous
    assert (name, direction) in [(each["name"], each["direction"]) for each in found.extensions]


def test_an_oscillation_is_found_at_its_frequency(run):
    found = cmbhpc.score(departed_spectra(FIDUCIAL, "oscillation", 0.06, lmax=2508), run)
    assert found.power > 0.9
    assert found.oscillation["frequency"] == pytest.approx(OSCILLATION_FREQUENCY, abs=1.6)


def test_lcdm_beyond_the_box_is_flagged_and_explained(run):
    found = cmbhpc.score(cmbhpc.camb_spectra({"ns": 1.2}), run)
    assert (found.anomalous, found.outside_box) == (True, True)
    assert "ns" in found.at_edge


def test_files_of_other_codes_get_a_line_each(run, planck, outside_data, capsys):
    files = [outside_data("mgcamb") / "gr_lensedCls.dat", next(planck.glob("*minimum-theory*"))]
    assert main(["score", *map(str, files), "--out", str(run), "--json"]) == 0
    for file, line in zip(files, capsys.readouterr().out.splitlines(), strict=True):
        found = json.loads(line)
        assert (found["source"], found["noise_free"], found["anomalous"]) == (
            str(file),
            True,
            False,
        )
        assert found["parameters"]["H0"] == pytest.approx(67.32, abs=0.1)


def test_noise_is_recognised_without_error_bars(run, planck, tmp_path):
    experiment = cmbhpc.load_experiment(planck)
    clean = experiment.binning(cmbhpc.camb_spectra({}))
    for band_powers, noise_free in ((experiment.data, False), (clean, True)):
        table = np.column_stack([experiment.binning.centres["tt"], band_powers[:83]])
        np.savetxt(tmp_path / "a.csv", table, delimiter=",", header="ell,TT", comments="")
        assert cmbhpc.score(tmp_path / "a.csv", run).noise_free == noise_free


def test_error_bars_that_cannot_be_right_are_named(run, planck, planck_files):
    assert cmbhpc.score(sorted(planck.glob("*-full*")), run).errors_too_large
    table = np.loadtxt(planck_files[0]) * [1, 1, 0.003, 0.003, 1]
    np.savetxt(planck_files[0], table, header="l Dl -dDl +dDl BestFit")
    with pytest.raises(InputError, match="emulator's own error"):
        cmbhpc.score(planck_files[0], run)


def test_error_bars_are_never_dropped_in_silence(run, planck_files, tmp_path):
    table, expected = np.loadtxt(planck_files[0])[:, :3], cmbhpc.score(planck_files[0], run)
    for name in ("dDl_TT", "Dl_err_TT", "TT_stderr", "uncertainty"):
        np.savetxt(tmp_path / "a.txt", table, header=f"ell TT {name}")
        assert cmbhpc.score(tmp_path / "a.txt", run).chi2 == pytest.approx(expected.chi2)
    np.savetxt(tmp_path / "a.txt", table, header="ell TT scatter")
    with pytest.raises(InputError, match="scatter is not understood"):
        cmbhpc.score(tmp_path / "a.txt", run)


def test_the_end_of_a_theory_file(run):
    sky = cmbhpc.camb_spectra({}, lmax=2600)
    short = cmbhpc.Spectra.from_stacked(sky.ell[:2499], sky.stacked()[:, :2499])  # to 2500
    found = cmbhpc.score(short, run)
    assert (found.degrees_of_freedom, found.chi2 < 0.1) == (214 - 6, True)
    padded = cmbhpc.Spectra.from_stacked(sky.ell, sky.stacked() * (sky.ell <= 2350))
    with pytest.raises(InputError, match="to 2350, and is then zero"):
        cmbhpc.score(padded, run)


def test_what_cannot_be_scored_is_refused(run, planck, tmp_path):
    sky = cmbhpc.camb_spectra({}, lmax=2000)
    with pytest.raises(InputError, match="TT needs every ell from 30 to 2508"):
        cmbhpc.score(sky, run)
    np.savetxt(tmp_path / "a.txt", np.column_stack([sky.ell, sky.tt])[::50], header="L TT")
    with pytest.raises(InputError, match="windows are unknown"):
        cmbhpc.score(tmp_path / "a.txt", run)
    with pytest.raises(InputError, match="not a run folder"):
        cmbhpc.score(planck, tmp_path)
