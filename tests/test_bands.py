"""The filter bank, its response, recolouring and the exact likelihood, against healpy and SciPy."""

import healpy as hp
import numpy as np
import pytest
from helpers import measured_spectra
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cmbhpc
from cmbhpc.box import Box
from cmbhpc.inference.sky_likelihood import Observation, exact_lmax, measure_spectra
from cmbhpc.settings.maps import Maps
from cmbhpc.sky.bands import BandMeter
from cmbhpc.sky.footprint import WHOLE_SKY, Footprint
from cmbhpc.sky.harmonics import covariance_root, cross_spectra, draw_alm, synthesise
from cmbhpc.sky.pixels import galactic_mask, patch_shapes, twin_patch
from cmbhpc.spectra import Spectra, band_means, dl_over_cl, recolour, relative_root
from cmbhpc.training.recolouring import Recolouring
from cmbhpc.training.response_fit import Measured, fit_response


class TwoAmplitudes:
    """Templates in which one parameter scales T and E, and the other B."""

    domain = Box({"As": (1.0, 4.0), "B1Mpc": (0.0, 1.0)}, {})

    def __init__(self, lmax):
        self.lmax, self.ell = lmax, np.arange(2, lmax + 1)

    def totals(self, points):
        rising = self.ell / self.lmax
        shapes = np.array([100 + 0 * rising, 6 * rising**0.5, rising, rising])
        return points[:, [0, 0, 0, 1], None] * shapes

    def spectra(self, *point):
        return Spectra(self.ell, *self.totals(np.array([point]))[0])


def test_whole_sky_band_powers_are_healpys():
    sky = cmbhpc.simulate_sky(TwoAmplitudes(64).spectra(1, 0.3), nside=32, seed=0)
    meter = BandMeter(Footprint(32, 64, False))
    expected = band_means(measured_spectra(sky), meter.edges)
    assert meter(sky, WHOLE_SKY)[0][:4] == pytest.approx(expected, rel=0.02, abs=0.02)


@pytest.mark.parametrize("patch", [0, 6, 15, 16, 21, 32, 47])
def test_a_patch_keeps_e_and_b_apart(patch):
    spectra, meter = TwoAmplitudes(512).spectra(1, 0), BandMeter(Footprint(256, 512, True))
    pixels = cmbhpc.simulate_sky(spectra, nside=256, seed=patch, patches=[patch])[0]
    small = (meter.edges[:-1] > 150) & (meter.edges[1:] < 490)
    found = meter(pixels, patch)[0][:, small].mean(axis=1)
    expected = band_means(spectra.table(), meter.edges)[:, small].mean(axis=1)
    assert found[:3] == pytest.approx(expected[:3], rel=0.12)
    assert found[3] < 0.02 * found[2]


def test_twins_and_shapes_are_copies():
    def distances(patch):
        vectors = np.array(hp.pix2vec(8, np.arange(16) + 16 * patch, nest=True))
        return vectors.T @ vectors

    shapes = patch_shapes(np.arange(48))
    for patch in range(48):
        assert distances(patch) == pytest.approx(distances(twin_patch(patch)))
        first = np.argmax(shapes == shapes[patch])
        assert np.sort(distances(patch), None) == pytest.approx(np.sort(distances(first), None))


def test_a_monopole_and_a_dipole_change_no_band_under_a_mask():
    mask = galactic_mask(16, 20)
    sky = cmbhpc.simulate_sky(TwoAmplitudes(47).spectra(1, 0.3), nside=16, seed=0, mask=mask)
    meter = BandMeter(Footprint(16, 47, False, mask))
    before, usual = meter(sky, WHOLE_SKY)
    sky[0] += mask * (500 + 3000 * hp.pix2vec(16, np.arange(len(mask)), nest=True)[0])
    after, textures = meter(sky, WHOLE_SKY)
    assert after == pytest.approx(before, rel=1e-3, abs=1e-3)
    assert textures[2] > 100 * usual[2]


@given(seed=st.integers(0, 1000))
def test_recolouring_undoes_whitening(seed):
    def table():
        tt, ee, bb, angle = rng.uniform(0.1, 3, (4, 5))
        return np.array([tt, np.cos(angle) * (tt * ee) ** 0.5, ee, bb])

    rng = np.random.default_rng(seed)
    measured, expected = table(), table()
    assert recolour(relative_root(measured, expected), expected) == pytest.approx(measured)


def test_recoloured_band_powers_are_distributed_as_those_of_maps():
    """With a beam, noise and a mask, none of which the fit is told about."""
    templates, mask, rng = TwoAmplitudes(47), galactic_mask(16, 20), np.random.default_rng(0)
    meter = BandMeter(Footprint(16, 47, False, mask))

    def measured(points, first):
        seen = {"nside": 16, "beam": 200.0, "noise": 20.0, "mask": mask}
        skies = [
            cmbhpc.simulate_sky(templates.spectra(*point), seed=first + row, **seen)
            for row, point in enumerate(points)
        ]
        powers, textures = map(np.array, zip(*(meter(sky, -1) for sky in skies), strict=True))
        return Measured(points, np.full(len(points), -1), powers, textures)

    stored = measured(templates.domain.scale(rng.random((800, 2))), 0)
    response = fit_response(templates, meter.edges, stored)
    points, _, made = Recolouring(response, stored).draw(16 * 800, rng)
    real = measured(points[:800], 1000).powers[:, :4]
    expected = response(points, np.zeros(len(points), int))
    made, real = relative_root(made, expected), relative_root(real, expected[:800])
    assert np.abs((made.mean(0) - real.mean(0)) / real.std(0)).max() < 0.25
    assert made.std(0) == pytest.approx(real.std(0), rel=0.2)


def test_the_likelihood_is_wisharts():
    templates = TwoAmplitudes(12)
    seen = Observation.of(templates, Maps(nside=8, beam=300.0, noise=50.0), 12)
    sky = cmbhpc.simulate_sky(templates.spectra(2, 0.5), nside=8, seed=0)
    measured, points = measured_spectra(sky)[:, :11], np.array([[2, 0.5], [3, 0.1], [1.2, 0.9]])

    def matrix(tt, te, ee, bb):
        return [[tt, te], [te, ee]]

    expected = [
        sum(
            stats.wishart.logpdf(matrix(*found), modes, np.divide(matrix(*true), modes))
            + stats.gamma.logpdf(found[3], modes / 2, scale=2 * true[3] / modes)
            for modes, found, true in zip(2 * templates.ell + 1, measured.T, table.T, strict=True)
        )
        for table in seen(points)
    ]
    found = -0.5 * np.sum(seen.residuals(measured, points) ** 2, axis=1)
    assert np.diff(found) == pytest.approx(np.diff(expected))


def test_the_fisher_limit_counts_modes():
    seen = Observation.of(TwoAmplitudes(100), Maps(), 100)
    modes = 0.25 * (101**2 - 4)
    expected = 1 / (np.array([modes / 2**2, modes / 2 / 0.5**2]) + 12 / np.array([9, 1]))
    found = seen.fisher_covariance(np.array([2, 0.5]), 0.25)
    assert found == pytest.approx(np.diag(expected), rel=1e-3)


def test_noise_and_beam_of_the_likelihood_are_those_of_the_maps():
    maps, templates = Maps(nside=32, beam=150.0, noise=60.0, pixel_window=True), TwoAmplitudes(95)
    seen, point = Observation.of(templates, maps, exact_lmax(maps)), np.array([[1.0, 0.1]])
    instrument = maps.model_dump(include={"nside", "beam", "noise", "pixel_window"})
    skies = [cmbhpc.simulate_sky(templates.spectra(1, 0.1), seed=n, **instrument) for n in range(8)]
    ratios = np.mean([measure_spectra(sky, maps) for sky in skies], axis=0) / seen(point)[0]
    assert ratios[[0, 2, 3], 20:].mean(axis=1) == pytest.approx(1, abs=0.025)


def test_a_noiseless_map_gives_back_the_spectra_of_its_alm():
    root = covariance_root(TwoAmplitudes(191).spectra(1, 0.01), 191)
    alm, ell = draw_alm(root, np.random.default_rng(0)), np.arange(2, 129)
    found = measure_spectra(synthesise(alm, 64), Maps(nside=64))
    errors = (found / dl_over_cl(ell) / cross_spectra(alm)[:4, ell] - 1)[[0, 2, 3]]
    assert np.abs(errors @ (ell + 0.5) / np.sum(ell + 0.5) ** 0.5).max() < 0.1  # in sigma
