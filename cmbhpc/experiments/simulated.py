"""A simulated Planck-like experiment: cosmic variance, white noise and a Gaussian beam."""

import numpy as np

from cmbhpc.arrays import Array, Floats
from cmbhpc.experiments.binning import Binning, planck_binning
from cmbhpc.experiments.gaussian import Experiment
from cmbhpc.settings.schema import Noise
from cmbhpc.spectra import ARCMIN, KINDS, Spectra, dl_over_cl, knox_variance

NAME = "a simulated Planck-like sky"


def noise_power(ell: Array, *, level: float, beam: float) -> Floats:
    """D_ell of white noise (muK arcmin), with a Gaussian beam (FWHM, arcmin) divided out."""
    blur = np.exp(ell * (ell + 1.0) * (beam * ARCMIN) ** 2 / (8 * np.log(2)))
    return np.asarray((level * ARCMIN) ** 2 * blur * dl_over_cl(ell))


def multipole_variance(sky: Spectra, noise: Noise) -> Floats:
    """The variance (..., 3, ell) with which the experiment measures each multipole of a sky."""
    temperature = noise_power(sky.ell, level=noise.temperature, beam=noise.temperature_beam)
    polarisation = noise_power(sky.ell, level=noise.polarisation, beam=noise.polarisation_beam)
    seen = sky.stacked() + np.stack([temperature, np.zeros(len(sky.ell)), polarisation])
    return np.asarray(knox_variance(sky.ell, seen) / np.array(noise.sky_fractions)[:, None])


def band_variance(sky: Spectra, noise: Noise, binning: Binning) -> Floats:
    """The same for band powers."""
    per_ell = multipole_variance(sky, noise)[:, np.searchsorted(sky.ell, binning.ell)]
    return np.concatenate([binning.windows[k] ** 2 @ per_ell[i] for i, k in enumerate(KINDS)])


def simulate_experiment(sky: Spectra, noise: Noise, *, rng: np.random.Generator) -> Experiment:
    """One noisy measurement of `sky` in Planck's 215 bins, which are taken to be independent."""
    binning = planck_binning()
    clean, variance = binning(sky), band_variance(sky, noise, binning)
    data = clean + np.sqrt(variance) * rng.standard_normal(len(clean))
    return Experiment(NAME, binning, data, np.diag(variance))
