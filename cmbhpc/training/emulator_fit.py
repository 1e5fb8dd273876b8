"""Fit the emulator to a few hundred CAMB spectra.

A shift of the acoustic peaks needs a high polynomial degree, which so few spectra cannot fix.
So a teacher is fitted first, on an ell axis stretched by theta_star, where the peaks stand still.
It then supplies thousands of spectra to the emulator, which works on the plain axis and is
therefore one matrix product to evaluate.
"""

from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline, make_interp_spline

from cmbhpc.arrays import Array, Floats
from cmbhpc.box import Box
from cmbhpc.experiments.simulated import multipole_variance
from cmbhpc.interpolation.polynomial import Polynomial, fit_polynomial, principal_axes
from cmbhpc.interpolation.spline import fit_spline
from cmbhpc.models.emulator import (
    SPLIT_ELL,
    Coordinates,
    Emulator,
    reionisation_variables,
)
from cmbhpc.settings.schema import Noise
from cmbhpc.spectra import Spectra, from_logs, knox_variance, to_logs

TEACHER_SPECTRA = 6000
SPLINE_SPECTRA = 2000  # a spline's cost grows with the cube of this
NODE_SPACING = 6  # multipoles; an acoustic peak is about 300 wide


def fewest_spectra(parameters: int) -> int:
    """Twice the number of terms of a quadratic."""
    return max((parameters + 1) * (parameters + 2), 12)


def measure_error(emulator: Emulator, points: Floats, truth: Spectra) -> dict[str, float]:
    """Errors on spectra that the fit never saw.

    `delta_chi2` sums over every ell from 30, with Planck-like noise. `low_ell` is each spectrum's
    largest error below 30, in units of full-sky cosmic variance.
    """
    found = emulator.spectra(emulator.domain.named(points))
    truth = Spectra.from_stacked(found.ell, truth.stacked()[..., : len(found.ell)])
    squared, large = (found.stacked() - truth.stacked()) ** 2, SPLIT_ELL - 2
    delta_chi2 = (squared / multipole_variance(truth, Noise()))[..., large:].sum(axis=(1, 2))
    low_ell = (squared / knox_variance(truth.ell, truth.stacked()))[..., :large].max(axis=(1, 2))
    return {
        "spectra": len(points),
        "delta_chi2_median": float(np.median(delta_chi2)),
        "delta_chi2_max": float(delta_chi2.max()),
        "low_ell_median": float(np.median(low_ell) ** 0.5),
        "low_ell_max": float(low_ell.max() ** 0.5),
    }


def fit_emulator(
    box: Box,
    points: Floats,
    spectra: Spectra,
    theta_star: Floats,
    *,
    lmax: int,
    tolerance: float,
    max_terms: int,
    rng: np.random.Generator,
) -> Emulator:
    """Fit spectra (n, ell), which start at ell = 2 and should reach 15% beyond `lmax`.

    `tolerance` is the delta chi^2, for a full-sky experiment without noise, that the emulator may
    lose against its teacher; a smaller one gives more terms, up to `max_terms`.
    """
    acoustic = fit_polynomial(
        points[:, Coordinates.acoustic_columns(box)], np.log(theta_star)[:, None], tolerance=1e-11
    )
    coordinates = Coordinates(box, acoustic)
    stacked, large = spectra.stacked(), SPLIT_ELL - 2
    large_scales = fit_spline(
        reionisation_variables(box, points[:SPLINE_SPECTRA]),
        to_logs(stacked[:SPLINE_SPECTRA, :, :large]).reshape(-1, 3 * large),
    )

    # Chebyshev spacing crowds the faces of the box, where a polynomial's error is largest.
    unit = 0.5 - 0.5 * np.cos(np.pi * rng.random((TEACHER_SPECTRA, len(box.names))))
    unit[::2] = rng.random(unit[::2].shape)
    lessons = box.scale(unit)
    nodes = _nodes(SPLIT_ELL, lmax)
    taught = _teach(coordinates, points, spectra.ell, stacked, lessons, nodes)
    taught /= coordinates.amplitude(lessons)[:, None, None]

    sigma = np.sqrt(knox_variance(nodes, taught.mean(axis=0)) / np.gradient(nodes))
    whitened = (taught / sigma).reshape(len(lessons), -1)
    axes = principal_axes(whitened, tolerance=tolerance / 10)
    small_scales = fit_polynomial(
        coordinates(lessons), whitened @ axes.T, tolerance=tolerance, max_terms=max_terms
    )
    at_nodes = axes.reshape(-1, *sigma.shape) * sigma
    basis = make_interp_spline(nodes, at_nodes, k=5, axis=-1)(np.arange(SPLIT_ELL, lmax + 1))
    return Emulator(coordinates, large_scales, small_scales, np.ascontiguousarray(basis))


def _nodes(first: float, last: float) -> Floats:
    """Multipoles dense enough for splines: closer at low ell, where reionisation leaves ripples."""
    knee = min(NODE_SPACING / 0.04, (first + last) / 2)
    close = np.geomspace(first, knee, int(np.log(knee / first) / 0.04) + 3, endpoint=False)
    return np.concatenate([close, np.linspace(knee, last, int((last - knee) / NODE_SPACING) + 3)])


def _teach(
    coordinates: Coordinates,
    points: Floats,
    ell: Array,
    stacked: Floats,
    lessons: Floats,
    nodes: Floats,
) -> Floats:
    """Spectra (lessons, 3, nodes) from a fit on the stretched axis."""
    known, wanted = coordinates.log_theta(points), coordinates.log_theta(lessons)
    lowest, highest = min(known.min(), wanted.min()), max(known.max(), wanted.max())
    # Stretch only as far as CAMB's multipoles allow; the polynomial takes up the rest.
    strength = min(1.0, np.log(ell[-1] / nodes[-1]) / max(highest - lowest, 1e-12))
    known, wanted = (np.exp(strength * (each - lowest)) for each in (known, wanted))
    stretched = _nodes(nodes[0], nodes[-1] * max(known.max(), wanted.max()))

    splines = (CubicSpline(ell, row, axis=-1) for row in to_logs(stacked))
    logs = np.array([s(stretched / by) for s, by in zip(splines, known, strict=True)])
    teacher = _fit_logs(coordinates(points), logs, stretched)

    # The teacher's coefficients are splined once; each lesson then costs only its own nodes.
    pieces = CubicSpline(
        stretched, teacher.coefficients.reshape(-1, 3, len(stretched)), axis=-1
    ).c.transpose(2, 0, 3, 1)
    taught = np.empty((len(lessons), 3, len(nodes)))
    for rows in np.array_split(np.arange(len(lessons)), 30):
        cubics = np.tensordot(teacher.terms(coordinates(lessons[rows])), pieces, axes=(0, 0))
        at = np.outer(wanted[rows], nodes)
        piece = np.clip(np.searchsorted(stretched, at) - 1, 0, len(stretched) - 2)
        offset = (at - stretched[piece])[:, None]
        a, b, c, d = np.take_along_axis(cubics, piece[:, None, None], axis=-1).swapaxes(0, 1)
        taught[rows] = from_logs(((a * offset + b) * offset + c) * offset + d)
    return taught


def _fit_logs(variables: Floats, logs: Floats, ell: Floats) -> Polynomial:
    """Fit (n, 3, ell), with each multipole weighed by its number of modes."""
    weight = np.tile(np.sqrt(ell * np.gradient(ell)), 3)
    weighted = logs.reshape(len(logs), -1) * weight
    axes = principal_axes(weighted, tolerance=1e-6)
    fit = fit_polynomial(variables, weighted @ axes.T)
    return replace(fit, coefficients=fit.coefficients @ axes / weight)
