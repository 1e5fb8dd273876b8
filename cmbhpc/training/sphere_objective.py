"""The ELBO of the network that reads maps."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from cmbhpc.arrays import Floats, Ints
from cmbhpc.box import Box
from cmbhpc.models.flipout import gaussian_nll
from cmbhpc.models.sphere import Architecture, Sphere
from cmbhpc.runtime.seeds import stream
from cmbhpc.settings import sphere as settings
from cmbhpc.sky.footprint import Footprint
from cmbhpc.training.batches import Batch


def new_sphere(chosen: settings.Sphere, box: Box, footprint: Footprint, *, seed: int) -> Sphere:
    targets = chosen.targets or box.names
    architecture = Architecture(chosen.network, targets, chosen.bayesian, chosen.pooling)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(stream(seed, "sphere weights").integers(2**62)))
        return Sphere(architecture, box, footprint)


def input_sums(model: Sphere, blocks: Iterable[Floats]) -> Floats:
    """The count, sum and sum of squares behind the input's normalisation."""
    sums = np.zeros((3, *model.centre.shape))
    for block in blocks:
        axes = (0, 2) if model.reads_pixels else (0,)
        sums[0] += block.size / model.centre.numel()
        sums[1:] += [block.sum(axes, dtype=float), np.square(block).sum(axes, dtype=float)]
    return sums


def normalise_inputs(model: Sphere, sums: Floats) -> None:
    mean, squares = sums[1:] / sums[0]
    model.centre.copy_(torch.tensor(mean))
    model.spread.copy_(torch.tensor(np.sqrt(np.maximum(squares - mean**2, 1e-12))))


def whitening(model: Sphere, table: Floats) -> Floats:
    """For the harmonic body. Bands rise and fall together, and the rest is in small differences.

    Whitening by a power below 1/2 brings those out without making noise as loud as signal.
    """
    centre, spread = (each.cpu().numpy().ravel() for each in (model.centre, model.spread))
    inputs = (table[:, : len(centre)] - centre) / spread
    variances, axes = np.linalg.eigh(np.cov(inputs.T))
    matrix = (axes * (variances + 1e-5) ** (-1 / 3)) @ axes.T
    return np.asarray(matrix / (inputs @ matrix).std())


def training_table(model: Sphere, inputs: Floats, patches: Ints, points: Floats) -> Floats:
    """Rows of the input, the patch's number and the standardised targets."""
    parts = [inputs.reshape(len(inputs), -1), patches[:, None], model.standardise(points)]
    return np.hstack(parts, dtype=np.float32, casting="unsafe")


class SphereObjective(nn.Module):
    """Each row's negative log likelihood, plus its share of the weights' KL divergence."""

    def __init__(self, model: Sphere, chosen: settings.Sphere, rows: int) -> None:
        super().__init__()
        self.model, self._kl_share = model, chosen.kl_weight / rows
        # The paper validates on the ELBO, whose KL term falls whether or not the fit improves.
        self._validates_kl = chosen.recipe == "paper"

    def forward(self, batch: Batch) -> Tensor:
        model, size = self.model, math.prod(self.model.input_shape)
        inputs = batch.rows[:, :size].view(-1, *model.input_shape)
        features = model(inputs, batch.rows[:, size].long())
        with torch.autocast(features.device.type, enabled=False):  # errors are below a part in 256
            means, root = model.head(features.to(inputs), batch)
        loss = gaussian_nll(means, root, batch.rows[:, size + 1 :])
        if self.training or self._validates_kl:
            loss = loss + self._kl_share * model.head.kl()
        return loss
