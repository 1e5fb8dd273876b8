"""Spectra of scalar modes, from initial conditions to the sky: the compensated magnetic one, which
CAMB lacks, and the adiabatic one, which tests the solver against CAMB."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline

from cmbhpc.arrays import Floats
from cmbhpc.physics.magnetic import hierarchy as rows
from cmbhpc.physics.magnetic.history import START, History
from cmbhpc.physics.magnetic.line_of_sight import bessel_table, project
from cmbhpc.physics.magnetic.transfers import Resolution, products, spectra_table

LANES = 32
LAST_PHASE = 300.0  # k t beyond which, after recombination, a source's oscillations cancel
FIELDS = {"adiabatic": (0.0, 0.0), "density": (1.0, 0.0), "stress": (0.0, 1.0)}


def scalar_spectra(
    cosmology: Mapping[str, float],
    conditions: Sequence[str],
    covariance: Floats,
    *,
    tilt: float,
    resolution: Resolution,
) -> Floats:
    """D_ell (TT, TE, EE, BB) in muK^2 from ell = 2.

    The initial `conditions`, of those in `FIELDS`, have the spectra `covariance` * k^tilt.
    """
    lmax, accurate_to, accuracy = resolution
    history = History.of(cosmology)
    today, decoupling = history.today, history.last_scattering
    # Across the line of sight k is ell / distance. Along it, the last scattering's depth limits k.
    reach = accuracy * np.hypot(1.5 * accurate_to, (70 + 14 * tilt) * today / decoupling)
    lowest, highest = 0.05 / today, reach / today

    def time_step(t: Floats) -> Floats:
        return np.asarray(1 / (1 / 50 + 1 / np.hypot(0.011 * decoupling, 0.008 * t)) / accuracy)

    def source_step(k: Floats) -> Floats:
        share = 0.05 + 0.4 / (1 + (k * today / 2) ** 2)
        return np.asarray(1 / (1 / (share * k) + decoupling / 1.5) / accuracy)

    times, durations = _grid(history.time_at_depth(25), today, time_step)
    times, durations = times[:-1], durations[:-1]
    sampled, _ = _grid(lowest, highest, source_step)
    sources = _sources(history, conditions, sampled, times, accuracy) * durations[:, None, None]

    # The transfers' squares oscillate with a period of pi / distance.
    k, widths = _grid(lowest, highest, lambda k: 1 / (8 / k + today / 2.5) / accuracy)
    ell = _multipoles(lmax, accuracy)
    table = bessel_table(tuple(ell.tolist()), 2000 * int(reach / 2000 + 1))
    sums = np.empty((len(k), len(conditions), 2, len(ell)))
    spline = CubicSpline(sampled, sources)
    for chunk in np.array_split(np.arange(len(k)), len(k) // 64):
        count = int(np.searchsorted(times, _last_time(history, k[chunk[0]], accuracy)))
        early = spline.construct_fast(spline.c[:, :, :count], spline.x)
        sums[chunk] = _projected(history, k[chunk], times[:count], early(k[chunk]), table, accuracy)

    temperature = sums[:, :, 0] + ell * (ell + 1) * sums[:, :, 1]
    polarisation = np.sqrt((ell - 1.0) * ell * (ell + 1) * (ell + 2)) * sums[:, :, 1]
    transfers = np.array([temperature, polarisation, 0 * polarisation]).transpose(0, 3, 1, 2)
    weighted = transfers @ covariance * (4 * np.pi * widths * k ** (tilt - 1))[:, None]
    flat = (3, len(ell), -1)
    return spectra_table(ell, products(weighted.reshape(flat), transfers.reshape(flat)), lmax)


def _grid(first: float, last: float, step: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """Nodes about `step(x)` apart, and their weights in the trapezoidal rule."""
    fine = np.geomspace(first, last, 20_000)
    index = cumulative_trapezoid(1 / step(fine), fine, initial=0)
    count = int(np.ceil(index[-1]))
    nodes = np.interp(np.linspace(0, index[-1], count + 1), index, fine)
    return nodes, step(nodes) * index[-1] / count


def _multipoles(lmax: int, accuracy: float) -> Floats:
    nodes, _ = _grid(2, max(lmax, 30), lambda ell: 1 / (14 / ell + 1 / 25) / accuracy)
    return np.unique(np.round(nodes).astype(int))


def _last_time(history: History, k: Floats | float, accuracy: float) -> Floats:
    return np.maximum(accuracy * LAST_PHASE / k, 3.2 * history.last_scattering)


def _initial_state(
    history: History, condition: str, k: Floats, neutrinos: int, size: int
) -> Floats:
    """The leading terms outside the horizon, where the field is compensated by the radiation."""
    rho = history.table[0]
    radiation = rho[rows.RHO_G] + rho[rows.RHO_N]
    r_gamma, r_nu = rho[rows.RHO_G] / radiation, rho[rows.RHO_N] / radiation
    w = (rho[rows.RHO_B] + rho[rows.RHO_C]) / radiation
    x, y = k * START, np.zeros((size, len(k)))
    photon, neutrino = y[rows.PHOTONS :], y[neutrinos:]
    if condition == "adiabatic":
        y[rows.CURVATURE], photon[0], neutrino[2] = -k, x**2 / 3, -4 * x**2 / (12 * r_nu + 45)
    elif condition == "density":
        y[rows.CURVATURE], photon[0] = k * r_gamma * w / 8, -r_gamma * (1 - w / 2)
        photon[1], neutrino[1] = r_nu * x / 3, -r_gamma * x / 3
    else:
        photon[1] = -2 * x / 3
        neutrino[1:4] = r_gamma / r_nu * np.array([2 * x / 3, -np.ones(len(k)), -3 * x / 7])
    neutrino[0] = photon[0]
    y[rows.CDM] = y[rows.BARYONS] = 0.75 * photon[0]
    y[rows.VELOCITY] = 0.75 * photon[1]
    return y


def _sources(
    history: History, conditions: Sequence[str], k: Floats, times: Floats, accuracy: float
) -> Floats:
    """(k, times, conditions, 3): the factors of j_l and j_l', and that of polarisation."""
    sources = np.zeros((len(k), len(times), len(conditions), 3))
    early = np.geomspace(START, times[0], int(100 * accuracy), endpoint=False)
    visibility, transparency = history.visibility(times), history.transparency(times)
    per_group = LANES // len(conditions)
    for first in range(0, len(k), per_group):
        group = k[first : first + per_group]
        # A little longer than it is used, so that the spline across k meets no edge.
        count = int(np.searchsorted(times, 1.15 * _last_time(history, group[0], accuracy)))
        nodes = np.concatenate([early, times[:count]])
        steps = np.ceil(np.diff(nodes) * group[-1] * accuracy / 0.9).astype(int)
        # Reionisation sees the photons' quadrupole only after a long free streaming.
        photons = int(accuracy * (30 if group[0] * history.today < 400 else 14))
        neutrinos = rows.PHOTONS + 2 * photons + 2
        size = neutrinos + int(24 * accuracy) + 1
        state = np.hstack([_initial_state(history, c, group, neutrinos, size) for c in conditions])
        field = np.repeat(np.array([FIELDS[c] for c in conditions]).T, len(group), axis=1)
        lanes = np.tile(group, len(conditions))
        monopole, velocity, quadrupole, weyl = rows.evolve(
            state, lanes, field, photons, nodes, steps, history.log_times, history.table
        )[:, -count:].swapaxes(1, 2)
        decay = _differences(weyl) / _differences(times[:count])
        g = visibility[:count]
        parts = [g * monopole + 2 * transparency[:count] * decay, g * velocity, g * quadrupole]
        shaped = np.array(parts).reshape(3, len(conditions), len(group), count)
        sources[first : first + per_group, :count] = shaped.T.swapaxes(0, 1)
    return sources


def _differences(values: Floats) -> Floats:
    """The derivative along the last axis, with respect to the index, to fourth order."""
    slopes = np.gradient(values, axis=-1, edge_order=2)
    slopes[..., 2:-2] -= np.diff(slopes[..., 1:-1], 2) / 6
    return np.asarray(slopes)


def _projected(
    history: History, k: Floats, times: Floats, sources: Floats, table: Floats, accuracy: float
) -> Floats:
    """Bessel's equation turns the quadrupole's j_l'' into j_l and j_l'."""
    distances = history.today - times
    fading = np.clip(2.5 * (1 - times / _last_time(history, k, accuracy)[:, None]), 0, 1)
    sources *= (fading**3 * (10 - 15 * fading + 6 * fading**2))[..., None, None]
    x = np.outer(k, distances)[..., None]
    plain, doppler, quadrupole = np.moveaxis(sources, -1, 0)
    plain -= 1.25 * quadrupole
    doppler -= 3.75 * quadrupole / x
    quadrupole *= 1.875 / x**2
    return project(k, distances, sources, table)
