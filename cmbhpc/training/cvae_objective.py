"""A new CVAE for a dataset and an experiment's noise, and the loss that trains it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from cmbhpc.arrays import Floats
from cmbhpc.box import Box
from cmbhpc.experiments.gaussian import Experiment
from cmbhpc.models.cvae import Architecture, Cvae, Gaussian, halving_layers
from cmbhpc.settings.schema import Cvae as CvaeSettings
from cmbhpc.spectra import KINDS
from cmbhpc.training.batches import Batch


def new_cvae(
    settings: CvaeSettings, box: Box, experiment: Experiment, examples: Floats, *, seed: int
) -> Cvae:
    """An untrained model, scaled to `examples` (rows, bins) and to the noise of all the bins."""
    bins, mean = examples.shape[1], examples.mean(axis=0)
    project = replace(experiment, used=KINDS).whiten(np.eye(bins))
    restore = np.linalg.inv(project)
    hidden = halving_layers(bins, settings.latent)
    if settings.recipe == "tuned":
        white = (examples - mean) @ project
        axes = np.linalg.eigh(white.T @ white)[1][:, ::-1][:, : settings.components]
        project, restore = project @ axes, axes.T @ restore
        hidden = (settings.width,) * settings.depth
    architecture = Architecture(
        settings.recipe, bins, len(restore), hidden, settings.latent, settings.conditional
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = Cvae(architecture, box)
    centres = np.concatenate([experiment.binning.centres[kind] for kind in KINDS])
    spread = ((examples - mean) @ project).std(axis=0)
    scaling = {"mean": mean, "project": project, "restore": restore, "spread": spread}
    for name, array in (scaling | {"centres": centres}).items():
        model.get_buffer(name).copy_(torch.from_numpy(np.ascontiguousarray(array)))
    return model


def training_table(model: Cvae, points: Floats, band_powers: Floats) -> Floats:
    """The rows of a `Batch`: coordinates of the clean band powers, then the parameters."""
    return np.hstack([model.whiten(band_powers), model.standardise(points)], dtype=np.float32)


def kl_from_prior(gaussian: Gaussian) -> Tensor:
    """KL(gaussian || N(0, I)) for each row."""
    means, log_variances = gaussian
    return 0.5 * (means**2 + log_variances.exp() - log_variances - 1).sum(dim=-1)


def symmetric_kl(first: Gaussian, second: Gaussian) -> Tensor:
    """The mean of the two KL divergences (equation 2 of the paper) for each row."""
    precisions = torch.exp(-first[1]) + torch.exp(-second[1])
    ratios = 2 * (torch.cosh(first[1] - second[1]) - 1)
    return 0.25 * ((first[0] - second[0]) ** 2 * precisions + ratios).sum(dim=-1)


class CvaeObjective(nn.Module):
    """Reconstruction + beta KL + alignment SKL: equation 3 of the paper.

    `paper` reconstructs its noisy input, with the mean squared error in muK^4. `tuned` uses
    chi^2 against the clean spectrum, from the sampled latent and from encoder 2's mean.
    """

    def __init__(self, model: Cvae, settings: CvaeSettings) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    def forward(self, batch: Batch) -> Tensor:
        model, settings = self.model, self.settings
        count = model.architecture.coordinates
        clean, parameters = batch.rows.tensor_split([count], dim=1)
        noise, jitter = batch.noise(count + settings.latent).tensor_split([count], dim=1)
        noisy = clean + noise
        encoded = model.from_coordinates(noisy)
        latents = [encoded[0] + torch.exp(encoded[1] / 2) * jitter]
        loss = settings.beta * kl_from_prior(encoded)
        if settings.conditional:
            conditioned = model.from_parameters(parameters)
            loss = loss + settings.alignment * symmetric_kl(encoded, conditioned)
            latents.append(conditioned[0])
        if settings.recipe == "paper":
            error = (model.to_coordinates(latents[0]) - noisy) @ model.restore.to(noisy)
            return loss + (error**2).mean(dim=1)
        chi2 = ((model.to_coordinates(torch.stack(latents)) - clean) ** 2).sum(dim=-1)
        if settings.conditional:
            loss = loss + settings.surrogate_weight * chi2[1]
        return loss + chi2[0]


def measure_error(
    model: Cvae, experiment: Experiment, points: Floats, clean: Floats, *, rng: np.random.Generator
) -> dict[str, dict[str, float]]:
    """Delta chi^2 to the clean band powers, from noisy ones and from the parameters."""
    noisy = experiment.with_noise(clean, rng=rng, draws=-(-2000 // len(clean)))
    found = {"from noisy spectra": model.reconstruct(noisy)}
    if model.architecture.conditional:
        found["from parameters"] = model.band_powers(model.domain.named(points))
    return {path: experiment.error_figures(each, clean) for path, each in found.items()}
