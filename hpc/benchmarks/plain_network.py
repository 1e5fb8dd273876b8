"""The paper's convolutional body as one would first write it: the reference for ours."""

import torch
from torch import nn

from cmbhpc.models.pseudo_conv import KERAS_NORM, WIDTHS


class MaxPool(nn.Module):
    """Pixels that tie share the gradient."""

    def forward(self, maps):
        return maps.unflatten(2, (-1, 4)).amax(dim=3)


def plain_copy(body):
    """Conv1d layers with the weights of a `PseudoConvBody`."""
    layers = []
    for number, (linear, norm) in enumerate(
        [(body.first.linear, body.first), body.second[:2], body.third[:2]]
    ):
        conv = nn.Conv1d(linear.in_features // 4, WIDTHS[number], 4, stride=4)
        plain_norm = nn.BatchNorm1d(WIDTHS[number], **KERAS_NORM)
        block = nn.Sequential(conv, plain_norm).to(linear.weight)
        conv.load_state_dict({"weight": as_kernel(linear.weight), "bias": linear.bias})
        plain_norm.load_state_dict(
            {
                name: getattr(norm, name)
                for name in ("weight", "bias", "running_mean", "running_var")
            }
            | {"num_batches_tracked": torch.tensor(0)}
        )
        pool = MaxPool() if body.first.largest else nn.AvgPool1d(4)
        layers += [*block, nn.ReLU(), pool if number < 2 else nn.AdaptiveAvgPool1d(1)]
    return nn.Sequential(*layers, nn.Flatten())


def as_kernel(weight):
    """The first layer's columns go by channel, and the later ones' by pixel."""
    first = weight.shape[1] == 12
    return weight.view(-1, 3, 4) if first else weight.view(len(weight), 4, -1).mT
