"""The flat universe, with massless neutrinos, in which the magnetic modes are computed."""

from collections.abc import Mapping
from typing import Any

import camb

from cmbhpc.physics.boltzmann import camb_errors, checked_spectra
from cmbhpc.spectra import Spectra


def background_parameters(cosmology: Mapping[str, float]) -> Any:
    parameters = camb.CAMBparams()
    names = ("H0", "ombh2", "omch2", "tau", "YHe", "nnu")
    parameters.set_cosmology(
        **{name: cosmology[name] for name in names}, mnu=0.0, num_massive_neutrinos=0
    )
    return parameters


def primary_spectra(cosmology: Mapping[str, float], *, lmax: int, lensed: bool = True) -> Spectra:
    """The spectra without a field."""
    with camb_errors():
        parameters = background_parameters(cosmology)
        parameters.InitPower.set_params(As=cosmology["As"], ns=cosmology["ns"])
        parameters.DoLensing = lensed
        # Lensing draws the B modes at every multipole from E modes up to a few thousand.
        reach = max(lmax + 500, 2500) if lensed else lmax + 200
        parameters.set_for_lmax(reach, lens_potential_accuracy=2 * lensed)
        table = camb.get_results(parameters).get_total_cls(lmax, CMB_unit="muK")
    return checked_spectra(table)
