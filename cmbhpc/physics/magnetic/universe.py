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
    # With few baryons, a given tau means an early and brief reionisation.
    parameters.Reion.timestep_boost, parameters.Reion.max_redshift = 4.0, 100.0
    return parameters


def peak_angles(cosmology: Mapping[str, float]) -> tuple[float, float]:
    """100 times the angles of the horizons of sound and of light at last scattering."""
    data = camb.get_background(background_parameters(cosmology))
    light = 100 * data.tau_maxvis / (data.tau0 - data.tau_maxvis)
    return float(data.get_derived_params()["thetastar"]), float(light)


def primary_spectra(cosmology: Mapping[str, float], *, lmax: int, lensed: bool = True) -> Spectra:
    """The spectra without a field."""
    with camb_errors():
        parameters = background_parameters(cosmology)
        parameters.InitPower.set_params(As=cosmology["As"], ns=cosmology["ns"])
        parameters.DoLensing = lensed
        # Lensing draws the B modes at every multipole from E modes up to a few thousand.
        reach = max(lmax + 500, 1500) if lensed else lmax + 200
        parameters.set_for_lmax(reach, lens_potential_accuracy=2 * lensed)
        # CAMB would interpolate in ell about Planck's spectra, which may be far from these.
        parameters.use_cl_spline_template = False
        parameters.Accuracy.lSampleBoost = 2.0
        table = camb.get_results(parameters).get_total_cls(lmax, CMB_unit="muK")
    return checked_spectra(table)
