"""`cmbhpc generate maps` under real MPI, its templates, and `cmbhpc export`."""

import shutil
import sys

import healpy as hp
import numpy as np
import pytest
from helpers import cli, execute, kill_when, spectra_pulls, words

import cmbhpc
from cmbhpc.training.template_fit import relative_error

SMALL = (
    "maps.parameters.ombh2=[0.018, 0.028]",
    "maps.parameters.omch2=[0.1, 0.15]",
    "templates.mode_rows=22",
    "templates.primary_rows=60",
    "templates.held_out=3",
    "maps.cosmologies=20",
    "maps.realisations=2",
    "maps.validation=0.15",
    "maps.external=3",
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    out = tmp_path_factory.mktemp("maps")
    return out, cli("generate maps", out, *SMALL, ranks=2)


@pytest.fixture
def out(original, tmp_path):
    """The templates, without skies."""
    return shutil.copytree(original[0], tmp_path / "run", ignore=shutil.ignore_patterns("maps"))


def skies(out):
    return cmbhpc.open_dataset(out / "data/maps")


def shards(out):
    return sorted(path.name for path in out.glob("data/maps/shards/*.h5"))


def export(out, sky, file, code=0):
    return execute([sys.executable, "-m", "cmbhpc", "export", sky, file, "--out", out], code)


@pytest.mark.parametrize("field", [{"B1Mpc": 0.0, "beta": 5.0}, {"B1Mpc": 13.0, "beta": 18.5}])
def test_templates_match_the_direct_total_at_a_fresh_point(original, field):
    templates = cmbhpc.load(original[0] / "models/templates")
    point = {"ombh2": 0.0193, "omch2": 0.137, "As": 3.3e-9} | field
    direct = cmbhpc.sky_spectra(point, lmax=191)
    assert relative_error(templates.spectra(point).table(), direct.table()).max() < 0.005
    with pytest.raises(cmbhpc.CmbhpcError, match=r"omch2 = 0\.2 is outside"):
        templates.spectra(point | {"omch2": 0.2})


@pytest.mark.slow
def test_templates_follow_moving_peaks(tmp_path):
    """Across the paper's range of omch2, the peaks move by a quarter."""
    fixed = {"ombh2": 0.02, "As": 3e-9}
    settings = [f"maps.parameters.{name}={value}" for name, value in fixed.items()]
    settings += ["templates.mode_rows=20", "templates.primary_rows=24", "templates.held_out=2"]
    settings += ["maps.lmax=1300", "maps.nside=2", "maps.cosmologies=1", "maps.external=0"]
    cli("generate maps", tmp_path, *settings, ranks=2)
    point = {"omch2": 0.071, "B1Mpc": 6.0, "beta": 19.0}
    found = cmbhpc.load(tmp_path / "models/templates").spectra(point)
    direct = cmbhpc.sky_spectra(fixed | point, lmax=1300)
    assert relative_error(found.table(), direct.table()).max() < 0.005


def test_no_stored_patch_is_wholly_masked(out):
    cli("generate maps", out, "maps.patches=1", "maps.galactic_cut=25")
    assert skies(out)["maps"][:].any(axis=(1, 2)).all()


def test_stored_skies_have_the_spectra_of_their_labels(original):
    rows, templates = skies(original[0]), cmbhpc.load(original[0] / "models/templates")
    spectra = [
        templates.spectra({name: rows[name][i] for name in templates.box}) for i in range(43)
    ]
    pulls = np.array([spectra_pulls(rows["maps"][i], spectra[i]) for i in range(0, 43, 3)])
    assert pulls.std() == pytest.approx(1, abs=0.15)
    assert np.abs(pulls).max() < 6
    assert np.abs(spectra_pulls(rows["maps"][0], spectra[2])).max() > 6


def test_splits_share_no_cosmology(original):
    rows = skies(original[0])
    assert "will take 25.4 MB of disk" in original[1]
    assert rows["maps"].shape == (43, 3, 12 * 64**2)
    assert rows.manifest["failures"] == []
    by_split = [set(rows["B1Mpc"][rows["split"][:] == split]) for split in range(4)]
    assert [len(each) for each in by_split] == [14, 3, 3, 3]
    assert len(set.union(*by_split)) == 23
    assert rows["B1Mpc"][0] == rows["B1Mpc"][1]
    assert len(set(rows["maps"][:, 0, 0])) == 43


def test_the_external_set_has_its_own_seed(original, out):
    cli("generate maps", out, "maps.external_seed=9")
    same = skies(out)["maps"][:, 0, 0] == skies(original[0])["maps"][:, 0, 0]
    assert same.tolist() == [True] * 40 + [False] * 3


def test_a_killed_job_resumes_to_the_same_bytes_on_three_ranks(original, out):
    kill_when(lambda: len(shards(out)) >= 2, words("generate maps", out))
    assert not (out / "data/maps/manifest.json").exists()
    cli("generate maps", out, ranks=3)
    assert shards(out) == shards(original[0])


def test_patches_are_parts_of_the_same_skies_and_export(original, out, tmp_path):
    cli("generate maps", out, "maps.patches=3")
    rows = skies(out)
    assert rows["maps"].shape == (3 * 43, 3, 32**2)
    whole = skies(original[0])["maps"][5].reshape(3, 48, -1).swapaxes(0, 1)
    assert rows["maps"][15:18] == pytest.approx(whole[rows["patch"][15:18]], abs=1e-2)

    export(out, 5, tmp_path / "sky.fits")
    exported = hp.read_map(tmp_path / "sky.fits", field=(0, 1, 2), nest=True).reshape(3, 48, -1)
    kept = np.isin(np.arange(48), rows["patch"][15:18])
    assert np.array_equal(exported[:, kept].swapaxes(0, 1), rows["maps"][15:18])
    assert hp.mask_bad(exported[:, ~kept]).all()


def test_an_observed_sky_exports_with_its_mask_and_header(original, out, tmp_path):
    observed = (
        "maps.beam=120",
        "maps.pixel_window=true",
        "maps.noise=[30, 0]",
        "maps.galactic_cut=20",
    )
    cli("generate maps", out, *observed, "maps.cosmologies=1")
    rows, file = skies(out), tmp_path / "a sky.fits"
    export(out, 1, file)
    exported, cards = hp.read_map(file, field=(0, 1, 2), nest=True, h=True)
    seen, header = rows["mask"] == 1, dict(cards)
    assert seen.mean() == pytest.approx(1 - np.sin(np.radians(20)), abs=0.01)
    assert np.array_equal(exported[:, seen], rows["maps"][1][:, seen])
    assert hp.mask_bad(exported[:, ~seen]).all()
    assert not rows["maps"][1][:, ~seen].any()
    assert exported[1, seen].std() < 0.9 * skies(original[0])["maps"][1, 1][seen].std()
    assert (header["POLCCONV"], header["TUNIT2"], header["FWHM"]) == ("COSMO", "uK_CMB", 120)
    assert (header["NOISE_I"], header["MASKED"]) == (30, True)
    assert header["MODES"].startswith("primary passive_scalar")
    assert header["B1MPC"] == pytest.approx(rows["B1Mpc"][1])
    assert "exists already" in export(out, 1, file, code=2)
    assert "has no sky 99" in export(out, 99, tmp_path / "other.fits", code=2)


def test_another_set_of_modes_reuses_the_direct_spectra(out):
    log = cli(
        "generate maps", out, "maps.modes=s", "maps.cosmologies=1", "templates.max_error=0.05"
    )
    assert "22 of them done before" in log
    assert cmbhpc.load(out / "models/templates").components == ("compensated_scalar",)


def test_outliers_are_recorded_and_left_out(original, out):
    extremes = np.abs(skies(original[0])["maps"][:]).max(axis=(1, 2))
    threshold = np.sort(extremes)[-3:-1].mean()
    assert "2 points failed" in cli("generate maps", out, f"maps.outlier_threshold={threshold}")
    assert np.array_equal(skies(out)["sky"][:], np.flatnonzero(extremes < threshold))


def test_only_the_field_may_vary(tmp_path):
    fixed = {"ombh2": 0.022, "omch2": 0.12, "As": 2e-9}
    settings = [f"maps.parameters.{name}={value}" for name, value in fixed.items()]
    cli(
        "generate maps",
        tmp_path,
        *settings,
        "maps.nside=8",
        "maps.modes=prim-v",
        "maps.cosmologies=2",
    )
    field = {"B1Mpc": 9.0, "beta": 6.0}
    found = cmbhpc.load(tmp_path / "models/templates").spectra(field)
    direct = cmbhpc.sky_spectra(fixed | field, modes="prim-v", lmax=23)
    assert relative_error(found.table(), direct.table()).max() < 0.005


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["maps.nside=2048", "maps.cosmologies=10000000"], "GB of disk, but"),
        (["maps.nside=100"], "power of two"),
        (["maps.modes=prim-x"], "did you mean"),
        (["maps.parameters.nB=-1"], "damping scale"),
        (["maps.parameters.b1mpc=3"], "did you mean 'B1Mpc'"),
        (["maps.mask=no-such.fits"], "no-such.fits"),
        (["templates.mode_rows=5"], "at least 24"),
    ],
)
def test_bad_settings_stop_it_before_any_work(tmp_path, settings, message):
    assert message in cli("generate maps", tmp_path / "run", *settings, code=2)
    assert not (tmp_path / "run").exists()


def test_inaccurate_templates_make_no_skies(out):
    assert "templates are off by" in cli("generate maps", out, "templates.max_error=1e-6", code=2)
    assert not shards(out)
