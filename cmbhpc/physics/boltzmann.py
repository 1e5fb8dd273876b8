"""Lensed CMB spectra from CAMB."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import camb
import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.errors import CmbhpcError
from cmbhpc.parameters import complete_cosmology
from cmbhpc.spectra import Spectra


class CambFailure(CmbhpcError):
    """CAMB has no spectra for this cosmology."""


@contextmanager
def camb_errors() -> Iterator[None]:
    """Turn CAMB's refusals into `CambFailure`."""
    try:
        yield
    except (camb.CAMBError, camb.CAMBValueError, camb.CAMBFortranError) as error:
        raise CambFailure(" ".join(str(error).split())) from error


def checked_spectra(table: Floats) -> Spectra:
    """From CAMB's columns TT, EE, BB and TE, which start at ell = 0."""
    tt, ee, bb, te = table[2:].T
    if not (np.isfinite(table).all() and (tt > 0).all() and (ee > 0).all()):
        raise CambFailure("CAMB returned spectra that are not finite and positive")
    return Spectra(np.arange(2, len(table)), tt, te, ee, bb)


def camb_parameters(
    cosmology: Mapping[str, float],
    *,
    lmax: int,
    lens_potential_accuracy: int = 1,
    accuracy_boost: float = 1.0,
) -> Any:
    """CAMB's input for a cosmology; parameters that are not given take their fiducial values.

    Helium follows from BBN, one neutrino carries the mass, dark energy is PPF (so w may cross
    -1), and tensors obey the inflationary consistency relation.
    """
    values = complete_cosmology(cosmology)
    if values["meffsterile"] > 0 and values["nnu"] <= camb.constants.default_nnu:
        raise CambFailure(f"a massive sterile neutrino needs nnu > {camb.constants.default_nnu}")
    parameters = camb.CAMBparams()
    parameters.set_dark_energy(w=values["w"], wa=values["wa"], dark_energy_model="ppf")
    background = ("H0", "ombh2", "omch2", "omk", "tau", "mnu", "nnu", "meffsterile")
    parameters.set_cosmology(**{name: values[name] for name in background})
    parameters.InitPower.set_params(
        As=1e-10 * math.exp(values["logA"]), ns=values["ns"], r=values["r"], nt=None
    )
    parameters.WantTensors = values["r"] > 0
    parameters.set_accuracy(AccuracyBoost=accuracy_boost)
    parameters.set_for_lmax(lmax, lens_potential_accuracy=lens_potential_accuracy)
    return parameters


def solve(
    cosmology: Mapping[str, float],
    *,
    lmax: int = 2508,
    lens_potential_accuracy: int = 1,
    accuracy_boost: float = 1.0,
) -> tuple[Spectra, float]:
    """Lensed spectra from ell = 2 to `lmax`, and the acoustic scale 100 theta_star.

    Raises
    ------
    CambFailure
        If CAMB rejects the cosmology, or returns spectra that are not finite and positive.
    """
    with camb_errors():
        parameters = camb_parameters(
            cosmology,
            lmax=lmax,
            lens_potential_accuracy=lens_potential_accuracy,
            accuracy_boost=accuracy_boost,
        )
    return solve_parameters(parameters, lmax)


def solve_parameters(parameters: Any, lmax: int) -> tuple[Spectra, float]:
    """`solve`, from CAMB's own input."""
    with camb_errors():
        results = camb.get_results(parameters)
        table = results.get_total_cls(lmax, CMB_unit="muK")
    return checked_spectra(table), float(results.get_derived_params()["thetastar"])


def camb_spectra(cosmology: Mapping[str, float], **accuracy: Any) -> Spectra:
    """Lensed spectra of one cosmology. The options are those of `solve`."""
    return solve(cosmology, **accuracy)[0]
