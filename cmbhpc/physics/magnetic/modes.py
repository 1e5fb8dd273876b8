"""The four magnetic modes at one cosmology."""

from collections.abc import Iterable, Mapping

import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.errors import InputError
from cmbhpc.magnetism import FIDUCIAL, MODES, PRIMARY, check_parameter, mode_weights, parse_modes
from cmbhpc.physics.boltzmann import camb_errors
from cmbhpc.physics.magnetic import camb_modes
from cmbhpc.physics.magnetic.amplitudes import normalised_integrals, stress_power
from cmbhpc.physics.magnetic.transfers import Resolution
from cmbhpc.physics.magnetic.universe import primary_spectra
from cmbhpc.spectra import Spectra

HIGHEST_ELL = 6143


def unit_modes(
    cosmology: Mapping[str, float],
    modes: Iterable[str],
    *,
    resolution: Resolution,
    normalisation: str,
) -> dict[str, Floats]:
    """D_ell (TT, TE, EE, BB) from ell = 2 of each mode, before its factor from `mode_weights`."""
    nB = cosmology["nB"]
    integral, tilt = normalised_integrals(nB, normalisation), 2 * nB + 6

    def compute(mode: str) -> Floats:
        if mode == "passive_scalar":
            return integral.stress * camb_modes.scalar_mode(cosmology, tilt, resolution)
        if mode == "passive_tensor":
            return 144 * integral.tensor * camb_modes.tensor_mode(cosmology, tilt, resolution)
        if mode == "compensated_vector":
            return 8 * integral.vector * camb_modes.vector_mode(cosmology, tilt, resolution)
        from cmbhpc.physics.magnetic.scalar_solver import scalar_spectra

        matrix = np.array([[integral.density, integral.cross], [integral.cross, integral.stress]])
        conditions = ("density", "stress")
        return scalar_spectra(cosmology, conditions, matrix, tilt=tilt, resolution=resolution)

    with camb_errors():
        return {mode: stress_power(1.0, nB) * compute(mode) for mode in modes}


def pmf_spectra(
    *,
    B1Mpc: float,
    beta: float = FIDUCIAL["beta"],
    ombh2: float = FIDUCIAL["ombh2"],
    omch2: float = FIDUCIAL["omch2"],
    H0: float = FIDUCIAL["H0"],
    tau: float = FIDUCIAL["tau"],
    nB: float = FIDUCIAL["nB"],
    YHe: float = FIDUCIAL["YHe"],
    nnu: float = FIDUCIAL["nnu"],
    lmax: int = 3071,
    normalisation: str = "derived",
    modes: str | Iterable[str] = MODES,
    accuracy: float = 1.0,
) -> dict[str, Spectra]:
    """Unlensed spectra of each magnetic mode, in a flat universe with massless neutrinos.

    Parameters
    ----------
    B1Mpc
        The field today in nG, smoothed over 1 Mpc.
    beta
        log10 of the conformal time of neutrino decoupling over that of the field's origin.
    nB
        The field's spectral index, between -3 and -1.5.
    normalisation
        "derived", or "magcamb" to reproduce results that were published with MagCAMB.
    modes
        Some of passive_scalar, passive_tensor, compensated_scalar and compensated_vector, or a
        set's name such as "vp". The primary spectrum is not a magnetic mode: see `sky_spectra`.
    accuracy
        From 1 to 3: refines every grid and cut-off at once.
    """
    cosmology = {"B1Mpc": B1Mpc, "beta": beta, "ombh2": ombh2, "omch2": omch2, "H0": H0}
    cosmology |= {"tau": tau, "nB": nB, "YHe": YHe, "nnu": nnu}
    resolution = _checked(cosmology, lmax, accuracy)
    wanted = [mode for mode in parse_modes(modes) if mode in MODES]
    if not wanted:
        raise InputError("the primary spectrum is no magnetic mode: `sky_spectra` gives it")
    tables = unit_modes(cosmology, wanted, resolution=resolution, normalisation=normalisation)
    weights, ell = mode_weights(cosmology), np.arange(2, resolution.lmax + 1)
    return {mode: Spectra(ell, *(weights[mode] * table)) for mode, table in tables.items()}


def sky_spectra(
    parameters: Mapping[str, float],
    *,
    modes: str | Iterable[str] = "full",
    lmax: int = 3071,
    lensed: bool = True,
    normalisation: str = "derived",
) -> Spectra:
    """The primary spectrum plus the magnetic modes, or the sum of any set of them.

    `parameters` are those of `pmf_spectra`, and As and ns. Only the primary spectrum is lensed.
    """
    cosmology, chosen = FIDUCIAL | dict(parameters), parse_modes(modes)
    resolution = _checked(cosmology, lmax, 1.0)
    wanted, weights = [mode for mode in chosen if mode in MODES], mode_weights(cosmology)
    tables = unit_modes(cosmology, wanted, resolution=resolution, normalisation=normalisation)
    parts = [weights[mode] * table for mode, table in tables.items()]
    if PRIMARY in chosen:
        parts.append(primary_spectra(cosmology, lmax=resolution.lmax, lensed=lensed).table())
    return Spectra(np.arange(2, resolution.lmax + 1), *np.sum(parts, axis=0))


def _checked(cosmology: Mapping[str, float], lmax: int, accuracy: float) -> Resolution:
    for name, value in cosmology.items():
        check_parameter(name, value)
    if not (2 <= lmax <= HIGHEST_ELL and lmax == int(lmax)):
        raise InputError(f"lmax must be a whole number from 2 to {HIGHEST_ELL}, not {lmax}")
    if not 1 <= accuracy <= 3:
        raise InputError(f"accuracy must be from 1 to 3, not {accuracy}")
    return Resolution(int(lmax), int(lmax), accuracy)
