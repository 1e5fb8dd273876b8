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
from cmbhpc.physics.magnetic.transfers import spectra_table
from cmbhpc.physics.magnetic.universe import background_parameters

# CAMB's defaults suit a nearly scale-invariant adiabatic mode. These are what convergence needed.
_BOOSTS = {
    "scalar": {"SourcekAccuracyBoost": 2.0},
    "vector": {"SourcekAccuracyBoost": 1.5, "lAccuracyBoost": 2.0},
    "tensor": {"SourcekAccuracyBoost": 2.5, "lAccuracyBoost": 2.0, "TimeStepBoost": 1.5},
}


def _transfers(cosmology: Mapping[str, float], kind: str, lmax: int, accuracy: float) -> Any:
    parameters = background_parameters(cosmology)
    parameters.DoLensing = False
    parameters.NonLinear = "NonLinear_none"
    parameters.WantScalars, parameters.WantVectors, parameters.WantTensors = (
        kind == each for each in ("scalar", "vector", "tensor")
    )
    parameters.max_l = parameters.max_l_tensor = max(lmax, 300) + 100
    reach = accuracy * np.hypot((1.5 if kind == "vector" else 3) * lmax, 5000)
    parameters.max_eta_k = parameters.max_eta_k_tensor = reach
    parameters.Accuracy.AccuracyBoost = accuracy
    for name, boost in ({"lSampleBoost": 3.0, "BessIntBoost": 3.0} | _BOOSTS[kind]).items():
        setattr(parameters.Accuracy, name, boost * (accuracy if name.startswith("l") else 1))
    return camb.get_transfer_functions(parameters).get_cmb_transfer_data(kind)


def _spectra(data: Any, factors: Floats, tilt: float, lmax: int) -> Floats:
    """`factors` (T, E, B; ell) undo CAMB's conventions for each kind of perturbation."""
    transfers = np.zeros((3, *data.delta_p_l_k.shape[1:]))
    count = len(factors)
    transfers[:count] = data.delta_p_l_k[:count] * factors[..., None]
    weights = np.gradient(data.q) * data.q ** (tilt - 1)
    return spectra_table(data.L, transfers * weights, transfers, lmax)


def _spin_two(ell: Floats) -> Floats:
    return np.sqrt((ell - 1.0) * ell * (ell + 1) * (ell + 2))


def scalar_mode(cosmology: Mapping[str, float], tilt: float, lmax: int, accuracy: float) -> Floats:
    """The adiabatic mode, unlensed."""
    data = _transfers(cosmology, "scalar", lmax, accuracy)
    factors = np.array([np.ones(len(data.L)), _spin_two(data.L)])
    return _spectra(data, np.sqrt(4 * np.pi) * factors, tilt, lmax)


def tensor_mode(cosmology: Mapping[str, float], tilt: float, lmax: int, accuracy: float) -> Floats:
    data = _transfers(cosmology, "tensor", lmax, accuracy)
    factors = np.array([_spin_two(data.L), *np.ones((2, len(data.L)))])
    return _spectra(data, np.sqrt(np.pi / 4) * factors, tilt, lmax)


def vector_mode(cosmology: Mapping[str, float], tilt: float, lmax: int, accuracy: float) -> Floats:
    """The vorticity that the Lorentz force drives."""
    with _magnetic_vectors():
        data = _transfers(cosmology, "vector", lmax, accuracy)
    ell = data.L.astype(float)
    factors = np.sqrt([ell * (ell + 1), *[(ell - 1) * (ell + 2)] * 2])
    return _spectra(data, np.sqrt(np.pi / 8) * factors, tilt, lmax)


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
