"""The exact likelihood of a whole Gaussian sky's spectra, and the Fisher matrix of any set-up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.inference.posterior import Prior
from cmbhpc.inference.start import STEP
from cmbhpc.magnetism import FIDUCIAL, mode_weights
from cmbhpc.models.templates import Templates
from cmbhpc.settings.maps import Maps
from cmbhpc.sky.harmonics import analyse, cross_spectra
from cmbhpc.sky.simulate import noise_levels
from cmbhpc.sky.windows import smoothing
from cmbhpc.spectra import ARCMIN, dl_over_cl, relative_root

_ITERATIONS = 30
_SEARCH_POINTS = 256


@dataclass(frozen=True, eq=False)
class Observation:
    """Spectra as an instrument sees them: tables (4, ell) of D_ell from ell = 2."""

    templates: Templates
    window: Floats
    noise: Floats

    @classmethod
    def of(cls, templates: Templates, maps: Maps, lmax: int) -> Observation:
        i, p = smoothing(maps.nside, lmax, maps.beam, maps.pixel_window)[:, 2:]
        in_i, in_p = (noise_levels(maps.noise) * ARCMIN) ** 2
        noise = np.outer([in_i, 0, in_p, in_p], dl_over_cl(np.arange(2, lmax + 1)))
        return cls(templates, np.array([i * i, i * p, p * p, p * p]), noise)

    def __call__(self, points: Floats) -> Floats:
        totals = self.templates.totals(points)[..., : self.window.shape[1]]
        return totals * self.window + self.noise

    def residuals(self, measured: Floats, points: Floats) -> Floats:
        """Rows whose squares add up to -2 ln L, which is Wishart's, apart from a constant.

        With A the root of the measured spectra relative to the true ones, each multipole gives
        (2 ell + 1) (tr A A^T - ln det A A^T - 3).
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            root = relative_root(measured, self(points))
            excess = root[:, [0, 2, 3]] - 1
            squares = np.maximum(excess * (2 + excess) - 2 * np.log1p(excess), 0)
        root[:, [0, 2, 3]] = np.sign(excess) * np.sqrt(squares)
        # A field that the set of modes leaves without power says nothing.
        root[:, 3, ~(self._fiducial[3] > 0)] = 0
        root *= np.sqrt(2 * np.arange(2, root.shape[-1] + 2) + 1)
        return np.nan_to_num(root, nan=1e100, posinf=1e100).reshape(len(points), 4 * root.shape[-1])

    @cached_property
    def _fiducial(self) -> Floats:
        box = self.templates.domain
        return np.asarray(self((box.low + box.high)[None] / 2)[0])

    def fisher_covariance(self, point: Floats, sky_fraction: float) -> Floats:
        """The inverse of the Fisher matrix plus the precision of the flat prior.

        A part of the sky counts for its share of the modes, with E and B perfectly apart.
        """
        box = self.templates.domain
        width = box.high - box.low
        steps = np.where(point > box.low + width / 2, -STEP, STEP) / 10
        slopes = self.residuals(self(point[None])[0], point + np.diag(steps * width))
        slopes /= steps[:, None]
        precision = sky_fraction * slopes @ slopes.T + 12 * np.eye(len(point))
        return np.asarray(np.linalg.inv(precision) * np.outer(width, width))


def exact_lmax(maps: Maps) -> int:
    """Above 2 nside the pixels no longer fix the a_lm, even without noise."""
    return min(maps.band_limit, 2 * maps.nside)


def measure_spectra(sky: Floats, maps: Maps) -> Floats:
    """The D_ell (4, ell) of a whole sky, to `exact_lmax`."""
    ell = np.arange(2, exact_lmax(maps) + 1)
    alm = analyse(sky.astype(float), maps.band_limit, iterations=_ITERATIONS)
    return np.asarray(cross_spectra(alm)[:4, ell] * dl_over_cl(ell))


class SkyPosterior:
    """Flat in the templates' box, which is the prior that the network was trained with."""

    slow = False

    def __init__(self, observation: Observation, measured: Floats) -> None:
        self._observation, self._measured = observation, measured
        box = observation.templates.domain
        candidates = box.scale(np.random.default_rng(0).random((_SEARCH_POINTS, len(box.names))))
        start = candidates[np.sum(self.residuals(candidates) ** 2, axis=1).argmin()]
        none = np.zeros(len(start))
        self.prior = Prior(
            box.names, box.low, box.high, np.ones((len(start), 2), bool), none, none, start
        )

    def residuals(self, points: Floats) -> Floats:
        return self._observation.residuals(self._measured, points)

    def straighten(self, points: Floats) -> Floats:
        """The passive modes fix one product of B1Mpc and beta, along which walkers would crawl."""
        names, factors = self.prior.names, np.ones(points.shape)
        if {"B1Mpc", "beta"} <= {*names}:
            beta = np.maximum(points[:, names.index("beta")], 0)
            unit_field = FIDUCIAL | {"B1Mpc": 1.0, "beta": beta}
            factors[:, names.index("B1Mpc")] = mode_weights(unit_field)["passive_tensor"] ** 0.25
        return factors

    def log_probability(self, points: Floats) -> Floats:
        inside, values = self.prior.contains(points), np.full(len(points), -np.inf)
        values[inside] = -0.5 * np.sum(self.residuals(points[inside]) ** 2, axis=1)
        return values
