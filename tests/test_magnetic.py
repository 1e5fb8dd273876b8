"""The magnetic modes, against MagCAMB, CAMB and a random field."""

import itertools
import math
import sys

import camb
import numpy as np
import pytest
from helpers import execute

import cmbhpc
from cmbhpc.errors import InputError
from cmbhpc.magnetism import FIDUCIAL, MODES, PRIMARY, parse_modes
from cmbhpc.physics.magnetic import camb_modes
from cmbhpc.physics.magnetic.amplitudes import FIELD_OVER_PHOTONS, integrals, kernels, stress_power
from cmbhpc.physics.magnetic.scalar_solver import scalar_spectra
from cmbhpc.physics.magnetic.transfers import Resolution
from cmbhpc.physics.magnetic.universe import background_parameters
from cmbhpc.training.template_fit import relative_error


@pytest.mark.parametrize("name", ["planck", "low_density", "high_density"])
def test_magcambs_spectra(outside_data, name):
    path = outside_data("magcamb") / f"{name}.txt"
    settings, columns = (line.split()[1:] for line in path.read_text().splitlines()[:2])
    reference = dict(zip(columns, np.loadtxt(path).T, strict=True))
    ell = reference["ell"].astype(int)
    cosmology = {key: float(value) for key, value in (word.split("=") for word in settings)}
    found = cmbhpc.pmf_spectra(**cosmology, normalisation="magcamb")
    assert tuple(found) == MODES

    for mode, spectra in found.items():
        assert np.array_equal(spectra.ell, np.arange(2, 3072))
        theirs = np.array([reference[f"{mode}_{kind}"] for kind in ("tt", "te", "ee", "bb")])
        error = np.abs(spectra.table()[:, ell - 2] - theirs)
        scale = np.sqrt(np.abs(theirs[[0, 0, 2, 3]] * theirs[[0, 2, 2, 3]]))
        allowed = scale + 0.1 * scale.max(axis=1, keepdims=True)
        tolerance = np.where((ell >= 100) & ("scalar" in mode), 0.02, 0.05)
        assert np.all((error <= tolerance * allowed)[:, (ell >= 30) & (ell <= 2500)]), mode
        assert np.all((error[3] <= 0.05 * theirs[3])[ell <= 1000]), mode
        assert np.all((error[0] <= np.where(ell < 30, 0.2, 0.05) * theirs[0])[ell <= 200]), mode


@pytest.mark.parametrize(
    "changes", [{}, {"ombh2": 0.01, "omch2": 0.3, "H0": 80.0, "tau": 0.09}], ids=["planck", "far"]
)
def test_the_solvers_adiabatic_mode_is_cambs(changes):
    cosmology = FIDUCIAL | changes
    parameters = background_parameters(cosmology)
    parameters.DoLensing, parameters.use_cl_spline_template = False, False
    parameters.InitPower.set_params(As=2e-9, ns=1.0)
    parameters.set_for_lmax(2700).set_accuracy(AccuracyBoost=1.5, lSampleBoost=2, lAccuracyBoost=2)
    expected = camb.get_results(parameters).get_unlensed_scalar_cls(2500, CMB_unit="muK")[2:].T
    found = scalar_spectra(
        cosmology, ["adiabatic"], np.array([[2e-9]]), tilt=0.0, resolution=Resolution(2500, 2500)
    )
    error = relative_error(found, expected[[0, 3, 1, 2]])[:3]
    assert error[:, 98:].max() < 0.004
    assert error.max() < 0.03


@pytest.mark.parametrize("kind", ["scalar", "tensor"])
def test_our_sums_over_cambs_transfers_are_its_spectra(kind):
    parameters = background_parameters(FIDUCIAL)
    parameters.DoLensing, parameters.WantTensors = False, True
    parameters.InitPower.set_params(As=1e-9, ns=1.4, r=1, nt=0.4, pivot_scalar=1, pivot_tensor=1)
    parameters.set_accuracy(lSampleBoost=3)
    results = camb.get_results(parameters)
    getter = results.get_tensor_cls if kind == "tensor" else results.get_unlensed_scalar_cls
    expected = getter(200, CMB_unit="muK")[2:].T[[0, 3, 1, 2]]
    found = 1e-9 * getattr(camb_modes, f"{kind}_mode")(FIDUCIAL, 0.4, Resolution(200, 200))
    assert relative_error(found, expected).max() < 0.03


@pytest.mark.parametrize(
    ("nB", "known"),
    [
        (-2.9, (53.291, -51.866, 58.213, 26.296, 52.773)),
        (-2.5, (10.88, -8.96, 14.72, 16 / 3, 10.0267)),
    ],
)
def test_the_integrals_known_values(nB, known):
    assert integrals(nB) == pytest.approx(known, abs=6e-4)


@pytest.mark.parametrize("nB", [-2.999, -2.0, -1.55, -1.501])
def test_the_integrals_converge_and_form_a_covariance(nB):
    found = integrals(nB)
    assert found == pytest.approx(integrals(nB, nodes=90), rel=1e-6)
    assert found.cross**2 <= found.density * found.stress


def test_the_integrals_diverge_as_their_tail_says():
    """Near nB = -3/2 only large u counts, where p and k - p are opposite."""
    c, weights = np.polynomial.legendre.leggauss(8)
    expected = kernels(c, -c, -np.ones(8)) @ weights
    assert np.array(integrals(-1.50005)) * 1e-4 == pytest.approx(expected, abs=3e-3)


def test_the_stresses_of_a_random_field_in_a_box():
    """Measured from B_i B_j, against N(k) times the kernels summed over the box's own modes."""
    size, nB, length, rng = 24, -2.3, 100.0, np.random.default_rng(0)
    grid = np.array(np.meshgrid(*[np.fft.fftfreq(size, 1 / size)] * 3, indexing="ij"))
    unit, norm = 2 * np.pi / length, np.linalg.norm(grid, axis=0)
    band = (norm > 0) & (norm < size / 3)
    amplitude = 2 * np.pi**2 / math.gamma((nB + 3) / 2)  # 1 nG when smoothed over 1 Mpc
    power = np.where(band, amplitude * (unit * np.maximum(norm, 1)) ** nB, 0.0)
    along, shift, moments = grid / np.maximum(norm, 1), 3, []
    for _ in range(700):
        modes = np.fft.fftn(rng.standard_normal(grid.shape), axes=(1, 2, 3))
        modes = (modes - along * (along * modes).sum(axis=0)) * np.sqrt(
            power * (size / length) ** 3
        )
        field = np.fft.ifftn(modes, axes=(1, 2, 3)).real
        for turn in range(3):  # k along each axis in turn
            x, y, z = np.roll(field, 2 - turn, axis=0)
            total = x * x + y * y + z * z
            products = np.array(
                [total, 3 * z * z - total, z * x, z * y, (x * x - y * y) / 2, x * y]
            )
            profile = np.moveaxis(products, turn + 1, 1).mean(axis=(2, 3))
            d, p, *rest = np.fft.fft(profile)[:, shift] / size
            v1, v2, plus, cross = np.abs(rest) ** 2
            moments.append(
                [
                    abs(d) ** 2,
                    (d * p.conjugate()).real,
                    abs(p) ** 2,
                    2 * (v1 + v2),
                    2 * (plus + cross),
                ]
            )
    k = unit * shift
    measured = np.array(moments) * length**3 * k**3 / (2 * np.pi**2) * FIELD_OVER_PHOTONS**2

    p = grid[:, band] / shift
    q = np.array([0, 0, 1.0])[:, None] - p
    u, v = np.linalg.norm(p, axis=0), np.linalg.norm(q, axis=0)
    p, q, u, v = (each[..., (v > 0) & (v < size / 3 / shift - 1e-9)] for each in (p, q, u, v))
    cell = shift**-3 / (2 * np.pi)  # d^3p = 2 pi u^2 du dc1
    summed = kernels(p[2] / u, q[2] / v, (p * q).sum(axis=0) / (u * v)) @ (u * v) ** nB * cell
    errors = measured.std(axis=0) / len(measured) ** 0.5
    assert np.all(np.abs(measured.mean(axis=0) - stress_power(k, nB) * summed) < 3.5 * errors)
    assert np.all(errors < 0.05 * np.abs(measured.mean(axis=0)))


@pytest.mark.parametrize(("ombh2", "omch2"), list(itertools.product((0.005, 0.05), (0.05, 0.5))))
def test_every_total_is_a_covariance_at_the_corners(ombh2, omch2):
    """Each part is one, and B1Mpc and beta only scale the parts: so is every sum of them."""
    corner = {"ombh2": ombh2, "omch2": omch2, "B1Mpc": 15.0, "beta": 20.0}
    parts = [*cmbhpc.pmf_spectra(**corner).values()]
    parts += [cmbhpc.sky_spectra(corner | {"As": As}, modes="prim") for As in (1.015e-9, 4.015e-9)]
    for part in parts:
        # Strictly, since a value that had been clipped would sit on the edge.
        assert np.all((part.tt > 0) & (part.ee > 0) & (part.bb >= 0))
        assert np.all(part.te**2 < (1 - 1e-9) * part.tt * part.ee)
        assert part.tt.max() < 1e6


def test_a_vector_call_leaves_camb_as_it_was():
    def vectors():
        parameters = background_parameters(FIDUCIAL).set_for_lmax(100, lens_potential_accuracy=0)
        parameters.WantScalars, parameters.WantVectors, parameters.DoLensing = False, True, False
        return camb.get_transfer_functions(parameters).get_cmb_transfer_data("vector").delta_p_l_k

    before = vectors(), cmbhpc.camb_spectra({"r": 0.1}, lmax=300).table()
    cmbhpc.pmf_spectra(B1Mpc=5, modes="v", lmax=100)
    assert np.array_equal(vectors(), before[0])
    assert np.array_equal(cmbhpc.camb_spectra({"r": 0.1}, lmax=300).table(), before[1])


def test_the_vector_switch_is_that_of_cambs_ini_file(tmp_path):
    script = """if True:
        import contextlib, pathlib, sys, camb, numpy as np, cmbhpc
        from cmbhpc.physics.magnetic import camb_modes

        ours = cmbhpc.pmf_spectra(B1Mpc=5, modes="v", lmax=100)["compensated_vector"].bb
        ini, parameters = pathlib.Path(sys.argv[1]), camb.set_params(H0=67, WantVectors=True)
        parameters.WantScalars = parameters.DoLensing = False
        parameters.write_ini(str(ini), validate=False)
        ini.write_text(ini.read_text().replace("vector_mode=0", "vector_mode=1"))
        camb.read_ini(str(ini), no_validate=True)
        camb_modes._magnetic_vectors = contextlib.nullcontext
        theirs = cmbhpc.pmf_spectra(B1Mpc=5, modes="v", lmax=100)["compensated_vector"].bb
        assert np.array_equal(ours, theirs)
    """
    execute([sys.executable, "-c", script, tmp_path / "vector.ini"])


@pytest.mark.slow
def test_a_blue_field_converges():
    blue = {"B1Mpc": 1.0, "nB": -1.55, "lmax": 1000, "H0": 75.0, "tau": 0.08}
    finer = cmbhpc.pmf_spectra(**blue, accuracy=1.6)
    for mode, spectra in cmbhpc.pmf_spectra(**blue).items():
        assert relative_error(spectra.table(), finer[mode].table())[:, 28:].max() < 0.03, mode


@pytest.mark.parametrize(
    "corner",
    [
        {"ombh2": 0.005, "omch2": 0.5, "tau": 0.15, "H0": 90.0, "YHe": 0.3, "nnu": 5.0},
        {"ombh2": 0.005, "omch2": 0.5, "tau": 0.15, "H0": 50.0},
        {"ombh2": 0.05, "omch2": 0.05, "tau": 0.01, "H0": 50.0, "YHe": 0.2, "nnu": 2.0},
    ],
)
def test_the_earliest_and_the_latest_reionisation(corner):
    total = cmbhpc.sky_spectra(corner | {"B1Mpc": 5.0}, lmax=100)
    assert np.all(total.te**2 < total.tt * total.ee)


def test_the_two_normalisations_and_the_scalings():
    options = {"modes": "vp", "lmax": 60}
    base = cmbhpc.pmf_spectra(B1Mpc=2, beta=10, **options)
    other = cmbhpc.pmf_spectra(B1Mpc=4, beta=20, normalisation="magcamb", **options)
    growth = ((20 * math.log(10) + 0.5282) / (10 * math.log(10) + 0.5282)) ** 2
    ratios = [16 * growth * 66.787 / 58.213, 16 * growth * 2 / 3, 16]
    assert list(base) == ["passive_scalar", "passive_tensor", "compensated_vector"]
    for mode, ratio in zip(base, ratios, strict=True):
        assert other[mode].ee == pytest.approx(ratio * base[mode].ee, rel=1e-4)


def test_the_primary_spectrum_is_lensed_unless_asked():
    lensed = cmbhpc.sky_spectra({}, modes="prim", lmax=1200)
    assert lensed.bb[998] == pytest.approx(0.1, rel=0.1)
    assert not cmbhpc.sky_spectra({}, modes="prim", lmax=1200, lensed=False).bb.any()


def test_the_papers_sets():
    scalar, tensor, compensated, vector = MODES
    assert parse_modes("full") == (PRIMARY, *MODES)
    assert parse_modes("prim-vp") == (PRIMARY, scalar, tensor, vector)
    assert parse_modes("sv") == (compensated, vector)
    assert parse_modes([tensor, "prim"]) == (PRIMARY, tensor)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nB": -3.0}, "diverges"),
        ({"nB": -1.5}, "damping scale"),
        ({"nB": -2.5, "normalisation": "magcamb"}, "nB = -2.9 only"),
        ({"normalisation": "zucca"}, "derived"),
        ({"H0": 0.67}, "H0 = 0.67 is outside"),
        ({"B1Mpc": float("nan")}, "B1Mpc = nan"),
        ({"B1Mpc": [1, 2]}, "one number"),
        ({"modes": "prim"}, "sky_spectra"),
        ({"B1Mpc": -1}, "B1Mpc"),
        ({"lmax": 10**6}, "lmax"),
        ({"modes": "vector"}, "did you mean 'compensated_vector'"),
    ],
)
def test_what_is_not_covered_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        cmbhpc.pmf_spectra(**{"B1Mpc": 5.0} | changes)
