"""The Bayesian head: Flipout layers, and a Gaussian with a full covariance."""

import itertools
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN = (256, 128, 64)


class Noise(Protocol):
    """Random numbers that are the same on any number of ranks."""

    def signs(self, columns: int) -> Tensor:
        """Plus or minus one, (rows, columns): each row has its own."""

    def shared_noise(self, count: int) -> Tensor:
        """Unit Gaussians, (count,): for the whole batch."""


class Flipout(nn.Module):
    """A dense layer with an independent Gaussian for each weight, and plain biases.

    A batch shares one draw of the weights, whose signs each row flips in its own way (Wen et al.
    2018, arXiv:1803.04386). The prior is a unit Gaussian. Without `bayesian`, weights are numbers.
    """

    def __init__(self, inputs: int, outputs: int, *, bayesian: bool = True) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.randn(outputs, inputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))
        # Flat, so that SOAP does not take the widths for a linear map.
        self.raw_scale = nn.Parameter(torch.full((outputs * inputs,), -7.0)) if bayesian else None

    @property
    def scale(self) -> Tensor:
        if self.raw_scale is None:
            return torch.zeros_like(self.mean)
        return functional.softplus(self.raw_scale).view_as(self.mean)

    def forward(self, rows: Tensor, source: Noise) -> Tensor:
        outputs = functional.linear(rows, self.mean, self.bias)
        if self.raw_scale is None:
            return outputs
        change = self.scale * source.shared_noise(self.mean.numel()).view_as(self.mean)
        signs = source.signs(sum(self.mean.shape)).to(rows.dtype)
        after, before = signs[:, : len(self.mean)], signs[:, len(self.mean) :]
        return torch.addcmul(outputs, functional.linear(rows * before, change), after)

    def sampled(self, rows: Tensor, draws: Tensor) -> Tensor:
        """(samples, rows, outputs), from unit Gaussians (samples, outputs, inputs)."""
        return rows @ (self.mean + self.scale * draws).mT + self.bias

    def kl(self) -> Tensor:
        """From the prior."""
        if self.raw_scale is None:
            return self.mean.new_zeros(())
        scale = self.scale
        return ((self.mean**2 + scale**2 - 1) / 2 - torch.log(scale)).sum()


class GaussianHead(nn.Module):
    """Features to the means and the Cholesky factor of standardised parameters.

    `paper` has TensorFlow Probability's starting weights, ReLU, and the factor as it comes. The
    tuned head is smooth, and scales each row of the factor by an exponential, since the errors of
    one parameter can span decades.
    """

    calibration: Tensor

    def __init__(self, inputs: int, targets: int, *, paper: bool, bayesian: bool) -> None:
        super().__init__()
        self.targets, self.paper = targets, paper
        widths = [inputs, *HIDDEN, targets * (targets + 3) // 2]
        self.stack = [Flipout(*pair, bayesian=bayesian) for pair in itertools.pairwise(widths)]
        self.layers = nn.ModuleList(self.stack)
        self._activation = functional.relu if paper else functional.silu
        self.register_buffer("calibration", torch.ones(targets))
        with torch.no_grad():
            for layer in self.stack if paper else ():
                layer.mean.normal_(0, 0.1)
                if layer.raw_scale is not None:
                    layer.raw_scale.normal_(-3, 0.1)
            if not paper:
                self.stack[-1].mean.mul_(0.1)

    def forward(self, features: Tensor, source: Noise) -> tuple[Tensor, Tensor]:
        for layer in self.stack[:-1]:
            features = self._activation(layer(features, source))
        return self._gaussian(self.stack[-1](features, source))

    def sampled(self, features: Tensor, draws: list[Tensor]) -> tuple[Tensor, Tensor]:
        """With a leading axis of samples; `draws` holds those of each layer."""
        for layer, draw in zip(self.stack[:-1], draws[:-1], strict=True):
            features = self._activation(layer.sampled(features, draw))
        return self._gaussian(self.stack[-1].sampled(features, draws[-1]))

    def kl(self) -> Tensor:
        return torch.stack([layer.kl() for layer in self.stack]).sum()

    def _gaussian(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        count = self.targets
        means, diagonal = outputs[..., :count], outputs[..., count : 2 * count]
        rows, columns = torch.tril_indices(count, count, -1, device=outputs.device)
        lower = outputs.new_zeros(*outputs.shape[:-1], count, count)
        lower[..., rows, columns] = outputs[..., 2 * count :]
        if self.paper:
            root = lower + torch.diag_embed(functional.softplus(diagonal) + 1e-5)
        else:
            unit = functional.normalize(lower + torch.diag_embed(torch.ones_like(diagonal)), dim=-1)
            root = unit * torch.exp(diagonal)[..., None]
        return means, root * self.calibration[:, None]


def gaussian_nll(means: Tensor, root: Tensor, targets: Tensor) -> Tensor:
    """Of each row, without the constant."""
    pulls = torch.linalg.solve_triangular(root, (targets - means)[..., None], upper=False)[..., 0]
    nll: Tensor = (pulls**2 / 2 + torch.log(root.diagonal(dim1=-2, dim2=-1))).sum(dim=-1)
    return nll
