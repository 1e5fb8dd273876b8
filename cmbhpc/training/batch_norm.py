"""Batch norm over the global batch. Torch's own synchronised one refuses CPUs."""

from typing import Any

import torch
from torch import Tensor, nn

from cmbhpc.models.pseudo_conv import FirstBlock
from cmbhpc.runtime.ddp import Replicas


class _Total(torch.autograd.Function):
    """A sum over ranks, whose gradient is the sum of the ranks' gradients."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, replicas: Replicas) -> Tensor:
        ctx.replicas = replicas
        return replicas.total(tensor.clone())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.replicas.total(gradient.clone(memory_format=torch.contiguous_format)), None


class GlobalBatchNorm(nn.BatchNorm1d):
    """For inputs (rows, channels, ...). It stores what `BatchNorm1d` stores."""

    replicas: Replicas

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        input = input.to(self.weight.dtype)  # from bfloat16, under mixed precision
        axes = [0, *range(2, input.dim())]
        shape = [-1] + [1] * (input.dim() - 2)
        # Moments about this rank's own mean, combined in double: no digits are lost.
        local_variance, local_mean = (m.double() for m in torch.var_mean(input, axes, correction=0))
        moments = [torch.ones_like(local_mean), local_mean, local_variance + local_mean**2]
        weighted = torch.stack(moments) * (input.numel() // input.shape[1])
        count, total, squares = _Total.apply(weighted, self.replicas)
        mean = total / count
        variance = squares / count - mean**2
        with torch.no_grad():
            assert self.running_mean is not None
            assert self.running_var is not None
            assert self.num_batches_tracked is not None
            assert self.momentum is not None
            self.running_mean.lerp_(mean.to(input), self.momentum)
            self.running_var.lerp_((variance * count / (count - 1)).to(input), self.momentum)
            self.num_batches_tracked += 1
        scale = self.weight * torch.rsqrt(variance + self.eps).to(input)
        centred: Tensor = input - mean.to(input).view(shape)
        return centred * scale.view(shape) + self.bias.view(shape)


def synchronise_batch_norm(module: nn.Module, replicas: Replicas) -> None:
    """Make every batch norm within `module` use the global batch."""
    for name, child in module.named_children():
        if type(child) is nn.BatchNorm1d and replicas.size > 1:
            shared = GlobalBatchNorm(child.num_features, child.eps, child.momentum).to(child.weight)
            shared.load_state_dict(child.state_dict())
            shared.replicas = replicas
            setattr(module, name, shared)
        elif isinstance(child, FirstBlock):
            child.total = replicas.total
        else:
            synchronise_batch_norm(child, replicas)
