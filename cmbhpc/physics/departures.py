"""Spectra that depart from LCDM in one way: to recognise a departure, and to test the test."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.parameters import COSMOLOGY
from cmbhpc.physics.boltzmann import camb_errors, camb_parameters, solve, solve_parameters
from cmbhpc.spectra import Spectra

PIVOT = 0.05  # 1/Mpc
OSCILLATION_FREQUENCY = 30.0  # radians for each e-fold in k
BUMP_ELL, BUMP_WIDTH = 800.0, 30.0
# Steps small enough to be linear, and far above CAMB's numerical noise.
STEPS = {"Alens": 0.1, "omk": -0.02, "nnu": 0.3, "mnu": 0.2, "w": -0.1, "nrun": 0.01, "r": 0.1}
_ZERO_POINTS = {"Alens": 1.0, "nrun": 0.0}
_NEUTRINO_OVER_PHOTON = 7 / 8 * (4 / 11) ** (4 / 3)


def departed_spectra(
    centre: Mapping[str, float],
    name: str,
    value: float,
    *,
    theta_star: float | None = None,
    **accuracy: Any,
) -> Spectra:
    """CAMB's spectra for `centre`, with one thing changed.

    `name` is a parameter, `Alens`, `nrun`, `oscillation` (its relative amplitude in the primordial
    spectrum) or `bump` (its relative height in TT). With `theta_star`, H0 follows so as to keep
    that acoustic scale. `accuracy` holds `lmax` and the other options of `solve`.
    """
    cosmology = dict(centre) | ({name: value} if name in COSMOLOGY else {})
    with camb_errors():
        parameters = camb_parameters(cosmology, **accuracy)
        if theta_star:
            parameters.set_H0_for_theta(theta_star / 100, theta_H0_range=(20, 150))
    if name == "Alens":
        parameters.Alens = value
    if name == "nrun":
        parameters.InitPower.nrun = value
    if name == "oscillation":

        def power(k: Floats) -> Floats:
            smooth = 1e-10 * math.exp(centre["logA"]) * (k / PIVOT) ** (centre["ns"] - 1)
            return np.asarray(smooth * (1 + value * np.cos(OSCILLATION_FREQUENCY * np.log(k))))

        def tensor_power(k: Floats) -> Floats:
            return (
                centre["r"] * 1e-10 * math.exp(centre["logA"]) * (k / PIVOT) ** (-centre["r"] / 8)
            )

        parameters.set_initial_power_function(
            power,
            tensor_power if centre["r"] else None,
            N_min=5000,
            effective_ns_for_nonlinear=centre["ns"],
        )
        parameters.Accuracy.lSampleBoost = 2  # the usual multipoles would step over the wiggles
    sky = solve_parameters(parameters, accuracy["lmax"])[0]
    if name == "bump":
        sky.tt[:] *= 1 + value * np.exp(-(((sky.ell - BUMP_ELL) / BUMP_WIDTH) ** 2) / 2)
    return sky


def signatures(centre: Mapping[str, float], **accuracy: Any) -> tuple[dict[str, Floats], float]:
    """How each extension changes TT, TE and EE (3, ell), and the acoustic scale of `centre`.

    Changes are for a rise by the size of its step, relative to `spectra.geometric_means`. The
    acoustic scale and matter-radiation equality are kept, since LCDM would absorb their shifts.
    """
    sky, theta_star = solve(centre, **accuracy)
    changes = {}
    for name, step in STEPS.items():
        start, value = dict(centre), (_ZERO_POINTS | dict(centre))[name] + step
        if name == "nnu":
            before, after = (1 + _NEUTRINO_OVER_PHOTON * each for each in (centre[name], value))
            start["omch2"] += (centre["ombh2"] + centre["omch2"]) * (after / before - 1)
        kept = theta_star if name in ("omk", "nnu", "mnu", "w") else None
        changed = departed_spectra(start, name, value, theta_star=kept, **accuracy)
        changes[name] = np.sign(step) * (changed.stacked() - sky.stacked()) / sky.geometric_means()
    return changes, theta_star
