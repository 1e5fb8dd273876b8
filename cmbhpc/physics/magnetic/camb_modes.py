"""The three magnetic modes that released CAMB can compute, for a primordial spectrum k^tilt.

Each function returns D_ell (TT, TE, EE, BB) in muK^2 from ell = 2, with k in 1 / Mpc.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ctypes import c_double
from typing import Any

import camb
import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.physics.magnetic.transfers import Resolution, spectra_table
from cmbhpc.physics.magnetic.universe import background_parameters

TENSOR_TAIL = 1800  # beyond this multipole the tensor spectra have no oscillations left


def _parameters(
    cosmology: Mapping[str, float], kind: str, resolution: Resolution, reach: float, **boosts: float
) -> Any:
    """CAMB's defaults suit a nearly scale-invariant adiabatic mode; these modes need `boosts`.

    `reach` is the largest k times the conformal time today.
    """
    lmax, _, accuracy = resolution
    parameters = background_parameters(cosmology)
    parameters.DoLensing = False
    parameters.NonLinear = "NonLinear_none"
    parameters.WantScalars, parameters.WantVectors, parameters.WantTensors = (
        kind == each for each in ("scalar", "vector", "tensor")
    )
    parameters.max_l = parameters.max_l_tensor = max(lmax, 200) + 60
    parameters.max_eta_k = parameters.max_eta_k_tensor = accuracy * reach
    parameters.Accuracy.AccuracyBoost = accuracy
    for name, boost in ({"lSampleBoost": 3.0, "BessIntBoost": 3.0} | boosts).items():
        # AccuracyBoost multiplies all but the two boosts of multipoles.
        setattr(parameters.Accuracy, name, boost * (accuracy if name.startswith("l") else 1))
    return parameters


def _transfers(parameters: Any, kind: str) -> Any:
    return camb.get_transfer_functions(parameters).get_cmb_transfer_data(kind)


def _passive_reach(tilt: float, resolution: Resolution) -> float:
    """The bluer the spectrum, the more the small scales add to every multipole."""
    return float(np.hypot(3 * resolution.accurate_to, 2500 + 1000 * tilt))


def _spectra(
    data: Any, factors: Floats, tilt: float, lmax: int, tail: Floats | float = 0.0
) -> Floats:
    """`factors` (T, E, B; ell) undo CAMB's conventions for each kind of perturbation.

    `tail` is added to the weights of the wavenumbers in E and B.
    """
    transfers = np.zeros((3, *data.delta_p_l_k.shape[1:]))
    count = len(factors)
    transfers[:count] = data.delta_p_l_k[:count] * factors[..., None]
    weights = np.gradient(data.q) * data.q ** (tilt - 1)
    weighted = transfers * np.array([weights, weights + tail, weights + tail])[:, None]
    return spectra_table(data.L, weighted, transfers, lmax)


def _spin_two(ell: Floats) -> Floats:
    return np.sqrt((ell - 1.0) * ell * (ell + 1) * (ell + 2))


def scalar_mode(cosmology: Mapping[str, float], tilt: float, resolution: Resolution) -> Floats:
    """The adiabatic mode, unlensed."""
    reach = _passive_reach(tilt, resolution)
    parameters = _parameters(cosmology, "scalar", resolution, reach, SourcekAccuracyBoost=2.0)
    data = _transfers(parameters, "scalar")
    factors = np.array([np.ones(len(data.L)), _spin_two(data.L)])
    return _spectra(data, np.sqrt(4 * np.pi) * factors, tilt, resolution.lmax)


def tensor_mode(cosmology: Mapping[str, float], tilt: float, resolution: Resolution) -> Floats:
    parameters = _parameters(
        cosmology,
        "tensor",
        resolution,
        _passive_reach(tilt, resolution),
        SourcekAccuracyBoost=1.5 + min(1, resolution.accurate_to / 1500),
        lAccuracyBoost=2.0,
        TimeStepBoost=1 + resolution.accurate_to / 2000,
        # A finer thermal table makes the visibility's second derivative, and so EE, noisy.
        BackgroundTimeStepBoost=0.4 / resolution.accuracy,
    )
    # CAMB samples k finely only up to 1.4 times its last multipole; beyond, the sums are noisy.
    parameters.min_l_logl_sampling = min(TENSOR_TAIL, parameters.max_l)
    parameters.max_l_tensor = max(parameters.max_l, int(2.5 * resolution.accurate_to))
    data = _transfers(parameters, "tensor")
    factors = np.array([_spin_two(data.L), *np.ones((2, len(data.L)))])
    return _spectra(data, np.sqrt(np.pi / 4) * factors, tilt, resolution.lmax, _tail(data.q, tilt))


def _tail(k: Floats, tilt: float) -> Floats:
    """Weights on the last wavenumbers that continue the integral to infinity.

    A gravitational wave that travels along the line of sight keeps its phase through last
    scattering, so the squares of its E and B transfers fall only as k^-4.
    """
    last = np.gradient(k) * (k > 0.8 * k[-1])
    return np.asarray(last / last.sum() * k**4 * k[-1] ** (tilt - 4) / (4 - tilt))


def vector_mode(cosmology: Mapping[str, float], tilt: float, resolution: Resolution) -> Floats:
    """The vorticity that the Lorentz force drives."""
    reach = float(np.hypot(1.5 * resolution.accurate_to, 3500 + 500 * tilt))
    boosts = {"SourcekAccuracyBoost": 1.5, "lAccuracyBoost": 2.0}
    with _magnetic_vectors():
        data = _transfers(_parameters(cosmology, "vector", resolution, reach, **boosts), "vector")
    ell = data.L.astype(float)
    factors = np.sqrt([ell * (ell + 1), *[(ell - 1) * (ell + 2)] * 2])
    return _spectra(data, np.sqrt(np.pi / 8) * factors, tilt, resolution.lmax)


@contextmanager
def _magnetic_vectors() -> Iterator[None]:
    """Set the two Fortran variables of `vector_mode = 1`, and put them back.

    Reading an ini file would set them for the rest of the process, and other settings with them.
    """
    field, shear = (
        c_double.in_dll(camb.baseconfig.camblib, f"__gaugeinterface_MOD_{name}")
        for name in ("magnetic", "vec_sig0")
    )
    before = field.value, shear.value
    field.value, shear.value = -1.0, 0.0
    try:
        yield
    finally:
        field.value, shear.value = before
