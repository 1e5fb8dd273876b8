"""The patterns that the anomaly test seeks in a residual, as whitened band powers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.experiments.gaussian import Experiment
from cmbhpc.spectra import KINDS, Spectra

WIDTHS = (1, 2, 3, 5, 8, 13, 21)  # bins
FREQUENCIES = np.arange(5.0, 81.0, 1.5)  # radians for each e-fold in ell


@dataclass(frozen=True, eq=False)
class Signatures:
    """What `physics.departures.signatures` gives: each extension's change (3, ell from 2)."""

    changes: Mapping[str, Floats]
    theta_star: float


class Region(NamedTuple):
    spectrum: str
    first: int  # places in the vector of band powers
    last: int


class Patterns:
    """Runs of neighbouring bins, oscillations in ln ell, and extensions of LCDM."""

    def __init__(
        self, experiment: Experiment, signatures: Signatures, varied: tuple[str, ...]
    ) -> None:
        self._experiment, self._theta_star, binning = (
            experiment,
            signatures.theta_star,
            experiment.binning,
        )
        used = set(experiment.used_bins.tolist())
        self.regions = [
            Region(kind, first, first + width - 1)
            for kind, where in binning.slices.items()
            for width in WIDTHS
            for first in range(where.start, where.stop - width + 1, (width + 2) // 3)
            if used.issuperset(range(first, first + width))
        ]
        bins, error = np.arange(binning.size), np.diag(experiment.covariance) ** 0.5
        self.runs = experiment.whiten(
            np.array([error * ((bins >= r.first) & (bins <= r.last)) for r in self.regions])
        )
        windows = np.vstack([binning.windows[kind] for kind in KINDS])
        waves = np.exp(1j * np.outer(FREQUENCIES, np.log(binning.ell)))
        self._waves = np.stack([waves.real, waves.imag]) @ windows.T / windows.sum(axis=1)
        self._changes = {n: each for n, each in signatures.changes.items() if n not in varied}
        self.extension_names = tuple(self._changes)

    def oscillations(self, sky: Spectra) -> Floats:
        """Cosines and sines (2, frequencies, bins)."""
        return self._experiment.whiten(self._waves * self._experiment.binning(sky))

    def extensions(self, sky: Spectra, theta_star: float) -> Floats:
        """(extensions, bins). The signatures are stretched to meet this sky's acoustic peaks."""
        stretched = sky.ell * theta_star / self._theta_star
        changes = [
            [np.interp(stretched, np.arange(len(row)) + 2.0, row) for row in change]
            for change in self._changes.values()
        ]
        changed = Spectra.from_stacked(sky.ell, np.array(changes) * sky.geometric_means())
        return self._experiment.whiten(self._experiment.binning(changed))
