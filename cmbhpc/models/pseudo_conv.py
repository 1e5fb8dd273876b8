"""The paper's convolutional body: linear maps of sibling pixels, batch norm, ReLU and pooling."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

WIDTHS = (64, 128, 256)
KERAS_NORM: dict[str, Any] = {"eps": 1e-3, "momentum": 0.01}


class SiblingLinear(nn.Linear):
    """Rows that hold four sibling pixels, with Glorot's starting weights."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(4 * inputs, outputs)
        limit = (6 / (4 * inputs + 4 * outputs)) ** 0.5
        nn.init.uniform_(self.weight, -limit, limit)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu:
            return super().forward(input.reshape(-1, self.in_features))
        # As a convolution it goes to oneDNN, which on AMD's cores is twice as fast as MKL.
        image = input.view(
            math.gcd(input.numel() // self.in_features, 16), -1, 1, self.in_features
        ).permute(0, 3, 1, 2)
        kernel = self.weight.view(self.out_features, 1, 1, -1).permute(0, 3, 1, 2)
        mapped = nn.functional.conv2d(image, kernel, self.bias)
        return mapped.permute(0, 2, 3, 1).reshape(-1, self.out_features)


def _pool(siblings: Tensor, largest: bool) -> Tensor:
    """(..., 4, channels) to (..., channels), after ReLU: the largest, or else the sum."""
    return siblings.relu().amax(dim=-2) if largest else siblings.relu().sum(dim=-2)


class FirstBlock(nn.Module):
    """Normalisation and batch norm are folded into its weights, from the moments of its inputs.

    `total` sums over the ranks that share a batch.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, largest: bool) -> None:
        super().__init__()
        width, self.largest = WIDTHS[0], largest
        self.linear = SiblingLinear(3, width)
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))
        self.total: Callable[[Tensor], Tensor] = lambda tensor: tensor

    def forward(self, maps: Tensor, centre: Tensor, spread: Tensor, fused: bool) -> Tensor:
        """Raw maps (batch, 3, pixels) to (batch, pixels / 16, width)."""
        weight = self.linear.weight.double() / spread.repeat_interleave(4)
        bias = self.linear.bias - weight @ centre.double().repeat_interleave(4)
        mean, variance = self._statistics(maps, weight, bias)
        gain = self.weight * torch.rsqrt(variance + KERAS_NORM["eps"])
        folded = torch.vstack([weight.T * gain, (bias - mean) * gain + self.bias]).to(maps)
        folded = folded if self.largest else folded / 4
        if fused:
            from cmbhpc.models.sibling_kernel import LinearReluPool  # numba is slow to load

            pooled: Tensor = LinearReluPool.apply(maps, folded, self.largest)
            return pooled
        rows = maps.reshape(len(maps), 3, -1, 4, 4).permute(0, 2, 3, 1, 4).flatten(3)
        return _pool(nn.functional.linear(rows, folded[:12].T, folded[12]), self.largest)

    def _statistics(self, maps: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training:
            return self.running_mean, self.running_var
        with torch.autocast(maps.device.type, enabled=False):
            sums = self.total(_input_sums(maps))
        count, means = sums[12, 12], sums[12, :12] / sums[12, 12]
        covariance = sums[:12, :12] / count - torch.outer(means, means)
        mean, variance = weight @ means + bias, ((weight @ covariance) * weight).sum(dim=1)
        with torch.no_grad():
            self.running_mean.lerp_(mean.to(maps), KERAS_NORM["momentum"])
            unbiased = variance * count / (count - 1)
            self.running_var.lerp_(unbiased.to(maps), KERAS_NORM["momentum"])
        return mean, variance


def _input_sums(maps: Tensor) -> Tensor:
    """Products of the twelve inputs, with their sums and their count in a last row.

    Rows of sixteen pixels suit a matrix product, and need no copy.
    """
    sums, rows = maps.new_zeros(13, 13, dtype=torch.float64), maps.view(len(maps), 3, -1, 16)
    for a, b in itertools.combinations_with_replacement(range(3), 2):
        products = (rows[:, a].mT @ rows[:, b]).sum(dim=0, dtype=torch.float64)
        block = torch.einsum("kikj->ij", products.view(4, 4, 4, 4))
        sums[4 * a : 4 * a + 4, 4 * b : 4 * b + 4] = block
        sums[4 * b : 4 * b + 4, 4 * a : 4 * a + 4] = block.T
    sums[12, :12] = rows.sum(dim=2).double().view(-1, 3, 4, 4).sum(dim=(0, 2)).flatten()
    sums[12, 12].fill_(maps.numel() // 12)
    return sums


class PseudoConvBody(nn.Module):
    """Maps (batch, 3, NESTED pixels) to 256 features."""

    features = WIDTHS[-1]

    def __init__(self, pooling: str) -> None:
        super().__init__()
        self.first = FirstBlock(pooling == "max")
        self.second, self.third = (
            nn.Sequential(SiblingLinear(inputs, outputs), nn.BatchNorm1d(outputs, **KERAS_NORM))
            for inputs, outputs in itertools.pairwise(WIDTHS)
        )

    def forward(self, maps: Tensor, patches: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
        # With channels last, four siblings are one row of a matrix, at no cost.
        rows = self.second(self.first(maps, centre, spread, fused=maps.is_cpu))
        rows = _pool(rows.view(-1, 4, WIDTHS[1]), self.first.largest)
        rows = self.third(rows if self.first.largest else rows / 4)
        features: Tensor = rows.view(len(maps), -1, WIDTHS[2]).relu().mean(dim=1)
        return features
