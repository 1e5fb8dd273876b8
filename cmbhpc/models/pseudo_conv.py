"""The paper's convolutional body: linear maps of sibling pixels, batch norm, ReLU and pooling."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

WIDTHS = (64, 128, 256)
KERAS_NORM: dict[str, Any] = {"eps": 1e-3, "momentum": 0.01}
_CPU_ROWS = 512  # pooled pixels whose activations stay in a core's cache
_GPU_ROWS = 2**19


def _keras_dense(inputs: int, outputs: int) -> nn.Linear:
    """With Glorot's weights for a kernel of four."""
    layer, limit = nn.Linear(4 * inputs, outputs), (6 / (4 * inputs + 4 * outputs)) ** 0.5
    nn.init.uniform_(layer.weight, -limit, limit)
    nn.init.zeros_(layer.bias)
    return layer


class _LinearReluPool(torch.autograd.Function):
    """pool(relu(rows @ weight)) of rows (pooled pixels, 4, inputs), which need no gradient.

    The activations before pooling are most of the network's memory traffic. They are made in
    small pieces, and made again for the gradient, so they never leave the cache.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, largest: bool) -> Tensor:
        ctx.save_for_backward(rows, weight)
        ctx.largest, ctx.step = largest, _GPU_ROWS if rows.is_cuda else _CPU_ROWS
        pooled = rows.new_empty(len(rows), weight.shape[1])
        pool = torch.amax if largest else torch.sum
        for start in range(0, len(rows), ctx.step):
            part = slice(start, start + ctx.step)
            pool((rows[part] @ weight).relu_(), dim=1, out=pooled[part])
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        rows, weight = ctx.saved_tensors
        total = torch.zeros_like(weight)
        for start in range(0, len(rows), ctx.step):
            part = slice(start, start + ctx.step)
            active = (rows[part] @ weight).relu_()
            if ctx.largest:  # pixels that tie, as under a mask, share the gradient
                active = (active == active.amax(dim=1, keepdim=True)) * active.sign_()
                active /= active.sum(dim=1, keepdim=True).clamp_(min=1)
            else:
                active.sign_()
            active *= gradient[part, None]
            total.addmm_(rows[part].flatten(0, 1).T, active.flatten(0, 1))
        return None, total, None


class FirstBlock(nn.Module):
    """Its batch norm is folded into its weights, from the moments of its twelve inputs.

    `total` sums over the ranks that share a batch.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, largest: bool) -> None:
        super().__init__()
        width, self.largest = WIDTHS[0], largest
        self.linear = _keras_dense(3, width)
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))
        self.total: Callable[[Tensor], Tensor] = lambda tensor: tensor

    def forward(self, maps: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
        """Raw maps (batch, 3, pixels) to (batch * pixels / 16, width)."""
        rows = maps.new_empty(len(maps), maps.shape[2] // 4, 13)
        rows[..., 12] = 1
        for channel in range(3):
            siblings = maps[:, channel].reshape(len(maps), -1, 4)
            target = rows[..., 4 * channel : 4 * channel + 4]
            torch.div(siblings - centre[channel], spread[channel], out=target)
        weight = torch.hstack([self.linear.weight, self.linear.bias[:, None]]).double()
        mean, variance = self._statistics(rows, weight)
        gain = self.weight * torch.rsqrt(variance + KERAS_NORM["eps"])
        weight = weight * gain[:, None]
        weight[:, 12] += self.bias - mean * gain
        folded = (weight.T if self.largest else weight.T / 4).to(rows).contiguous()
        pooled: Tensor = _LinearReluPool.apply(rows.view(-1, 4, 13), folded, self.largest)  # type: ignore[no-untyped-call]
        return pooled

    def _statistics(self, rows: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training:
            return self.running_mean, self.running_var
        # Short sums in the rows' precision, and the long one in double.
        pieces = rows.view(-1, 256, 13)
        sums = self.total((pieces.mT @ pieces).sum(dim=0, dtype=torch.float64))
        count, means = sums[12, 12], sums[12] / sums[12, 12]
        covariance = sums / count - torch.outer(means, means)
        mean, variance = weight @ means, ((weight @ covariance) * weight).sum(dim=1)
        with torch.no_grad():
            self.running_mean.lerp_(mean.to(rows), KERAS_NORM["momentum"])
            unbiased = variance * count / (count - 1)
            self.running_var.lerp_(unbiased.to(rows), KERAS_NORM["momentum"])
        return mean, variance


class PseudoConvBody(nn.Module):
    """Maps (batch, 3, NESTED pixels) to 256 features."""

    features = WIDTHS[-1]

    def __init__(self, pooling: str) -> None:
        super().__init__()
        self.first = FirstBlock(pooling == "max")
        self.second, self.third = (
            nn.Sequential(
                _keras_dense(inputs, outputs),
                nn.BatchNorm1d(outputs, **KERAS_NORM),
                nn.ReLU(inplace=True),
            )
            for inputs, outputs in (WIDTHS[:2], WIDTHS[1:])
        )

    def forward(self, maps: Tensor, patches: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
        # With channels last, four siblings are one row of a matrix, at no cost.
        rows = self.second(self.first(maps, centre, spread).view(-1, 4 * WIDTHS[0]))
        siblings = rows.view(-1, 4, WIDTHS[1])
        rows = siblings.amax(dim=1) if self.first.largest else siblings.sum(dim=1) / 4
        rows = self.third(rows.view(-1, 4 * WIDTHS[1]))
        features: Tensor = rows.view(len(maps), -1, WIDTHS[2]).mean(dim=1)
        return features
