"""The three magnetic modes that released CAMB can compute, for a primordial spectrum k^tilt.

Each function returns D_ell (TT, TE, EE, BB) in muK^2 from ell = 2, with k in 1 / Mpc.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from ctypes import c_double
from typing import Any, NamedTuple

import camb
import numpy as np

from cmbhpc.arrays import Array, Floats
from cmbhpc.physics.magnetic.transfers import Resolution, products, spectra_table
from cmbhpc.physics.magnetic.universe import background_parameters

TENSOR_TAIL = 1800  # beyond this multipole the tensor spectra have no oscillations left


class Transfers(NamedTuple):
    ell: Array
    k: Floats
    values: Floats  # (T, E, B; ell; k)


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


def _passive_reach(tilt: float, resolution: Resolution) -> float:
    """The bluer the spectrum, the more the small scales add to every multipole."""
    return float(np.hypot(3 * resolution.accurate_to, 2500 + 1000 * tilt))


def _transfers(parameters: Any, kind: str, factors: Callable[[Floats], list[Floats]]) -> Transfers:
    """`factors(ell)` undoes CAMB's conventions for T, E and any B in each kind of perturbation."""
    data = camb.get_transfer_functions(parameters).get_cmb_transfer_data(kind)
    scales = np.array(factors(data.L.astype(float)))
    values = np.zeros((3, *data.delta_p_l_k.shape[1:]))
    values[: len(scales)] = data.delta_p_l_k[: len(scales)] * scales[..., None]
    return Transfers(data.L, data.q, values)


def _power(transfers: Transfers, tilt: float) -> Floats:
    _, k, values = transfers
    return products(values * np.gradient(k) * k ** (tilt - 1), values)


def _spin_two(ell: Floats) -> Floats:
    return np.sqrt((ell - 1.0) * ell * (ell + 1) * (ell + 2))


def scalar_mode(cosmology: Mapping[str, float], tilt: float, resolution: Resolution) -> Floats:
    """The adiabatic mode, unlensed."""
    reach = _passive_reach(tilt, resolution)
    parameters = _parameters(cosmology, "scalar", resolution, reach, SourcekAccuracyBoost=2.0)
    norm = np.sqrt(4 * np.pi)
    found = _transfers(parameters, "scalar", lambda ell: [norm + 0 * ell, norm * _spin_two(ell)])
    return spectra_table(found.ell, _power(found, tilt), resolution.lmax)


def tensor_mode(cosmology: Mapping[str, float], tilt: float, resolution: Resolution) -> Floats:
    parameters = _parameters(
        cosmology,
        "tensor",
        resolution,
        _passive_reach(tilt, resolution),
        SourcekAccuracyBoost=1.5 + min(0.5, resolution.accurate_to / 1500),
        lAccuracyBoost=2.0,
        TimeStepBoost=1 + resolution.accurate_to / 3000,
        # A finer thermal table makes the visibility's second derivative, and so EE, noisy.
        BackgroundTimeStepBoost=0.4 / resolution.accuracy,
    )
    # CAMB samples k finely only up to 1.4 times its last multipole; beyond, the sums are noisy.
    parameters.min_l_logl_sampling = min(TENSOR_TAIL, parameters.max_l)
    parameters.max_l_tensor = max(parameters.max_l, int(parameters.max_eta_k / 1.4))
    norm = np.sqrt(np.pi / 4)
    found = _transfers(
        parameters, "tensor", lambda ell: [norm * _spin_two(ell), *[norm + 0 * ell] * 2]
    )
    background = camb.get_background(parameters)
    tail = _tensor_tail(found, tilt, background.tau_maxvis / background.tau0**2)
    return spectra_table(found.ell, _power(found, tilt) + tail, resolution.lmax)


def _tensor_tail(transfers: Transfers, tilt: float, coherence: float) -> Floats:
    """C_ell from beyond the last wavenumber, which for a blue spectrum is up to half of it.

    A gravitational wave along the line of sight keeps its phase through last scattering. So
    k^4 (E^2 + B^2) levels off, as k^-2, at a height that is the same for all ell. k^4 T^2 is
    level too, until k passes `coherence` ell^2 / 2; then it falls as k^-2.
    """
    ell, k, values = transfers
    last = k[-1]
    bands = np.array_split(np.flatnonzero(k > 0.6 * last), 5)
    scaled = [values[..., band] * k[band] ** 2 / np.sqrt(len(band)) for band in bands]
    # The median leaves out a narrow artefact in CAMB's temperature transfers.
    tt, te, _, _ = np.median([products(each, each) for each in scaled], axis=0)
    level = np.mean([products(each, each)[2:] for each in scaled], axis=(0, 1))
    # The bands' middle is at 0.8 of the last k, and the gap to the plateau closes as k^-2.
    level += (level[ell > 100].max() - level) * (1 - 0.8**2 * (4 - tilt) / (6 - tilt)) * (ell > 100)
    knee = coherence * ell.astype(float) ** 2 / 2
    falling = (1 + (0.8 * last / knee) ** 2) / (1 + (last / knee) ** 2 * (6 - tilt) / (4 - tilt))
    heights = np.array([tt * falling, te * falling, level, level])
    return np.asarray(heights * last ** (tilt - 4) / (4 - tilt))


def vector_mode(cosmology: Mapping[str, float], tilt: float, resolution: Resolution) -> Floats:
    """The vorticity that the Lorentz force drives."""
    reach = float(np.hypot(1.5 * resolution.accurate_to, 3500 + 500 * tilt))
    boosts = {"SourcekAccuracyBoost": 0.85, "lAccuracyBoost": 2.0, "lSampleBoost": 1.5}

    def factors(ell: Floats) -> list[Floats]:
        return list(np.sqrt(np.pi / 8 * np.array([ell * (ell + 1), *[(ell - 1) * (ell + 2)] * 2])))

    with _magnetic_vectors():
        parameters = _parameters(cosmology, "vector", resolution, reach, **boosts)
        found = _transfers(parameters, "vector", factors)
    return spectra_table(found.ell, _power(found, tilt), resolution.lmax)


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
