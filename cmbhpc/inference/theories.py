"""Band powers from the emulator, the CVAE or CAMB, in the one form that the likelihood takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.box import Box
from cmbhpc.experiments.binning import Binning
from cmbhpc.models.emulator import Emulator

if TYPE_CHECKING:
    from cmbhpc.models.cvae import Cvae


@dataclass(frozen=True)
class Theory:
    """Band powers are `components(points) @ basis`; a row of NaN marks a point that failed.

    `slow` says that one point is worth a task of a pool.
    """

    components: Callable[[Floats], Floats]
    basis: Floats
    slow: bool = False


def emulator_theory(emulator: Emulator, binning: Binning) -> Theory:
    return Theory(emulator.components, binning(emulator.basis_spectra()))


def cvae_theory(cvae: "Cvae") -> Theory:
    def components(points: Floats) -> Floats:
        return np.column_stack([cvae.components(points), np.ones(len(points))])

    return Theory(components, np.vstack([cvae.restore.numpy(), cvae.mean.numpy()]))


def camb_theory(box: Box, binning: Binning, accuracy: Mapping[str, Any]) -> Theory:
    from cmbhpc.physics.boltzmann import CambFailure, camb_spectra

    def band_powers(point: Floats) -> Floats:
        try:
            return binning(camb_spectra(box.cosmology(point), **accuracy))
        except CambFailure:
            return np.full(binning.size, np.nan)

    def components(points: Floats) -> Floats:
        return np.array([band_powers(point) for point in points]).reshape(-1, binning.size)

    return Theory(components, np.eye(binning.size), slow=True)
