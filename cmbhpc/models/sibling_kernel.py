"""The paper's first block on CPUs: a linear map of twelve numbers, ReLU and pooling, in one pass.

The activations before pooling are most of the network's memory traffic. Here they never leave the
cache, and the gradient needs only one bit of each.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from cmbhpc.arrays import Array, Floats

WIDTH = 64
_TINY = np.float32(1e-30)
_compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@_compiled
def _forward(pixels: Floats, weight: Floats, largest: bool, pooled: Floats, used: Array) -> None:
    """`used` gets one bit for each of a pooled pixel's four activations that counts."""
    z, own = np.empty(4 * WIDTH, weight.dtype), weight.copy()
    for group in range(len(pooled)):
        for block in range(4):
            at = 16 * group + 4 * block
            i, q, u = pixels[0, at : at + 4], pixels[1, at : at + 4], pixels[2, at : at + 4]
            x = i[0], i[1], i[2], i[3], q[0], q[1], q[2], q[3], u[0], u[1], u[2], u[3]
            for j in range(WIDTH):
                total = own[12 * WIDTH + j]
                for k in range(12):
                    total += x[k] * own[k * WIDTH + j]
                z[block * WIDTH + j] = max(total, np.float32(0))
        for j in range(WIDTH):
            a, b, c, d = z[j], z[WIDTH + j], z[2 * WIDTH + j], z[3 * WIDTH + j]
            top = max(a, b, c, d)
            pooled[group, j] = top if largest else a + b + c + d
            least = max(top if largest else np.float32(0), _TINY)
            used[group, j] = (a >= least) + 2 * (b >= least) + 4 * (c >= least) + 8 * (d >= least)


@_compiled
def _backward(pixels: Floats, used: Array, largest: bool, gradient: Floats) -> Floats:
    z, total = np.empty(16 * WIDTH, pixels.dtype), np.zeros(13 * WIDTH, pixels.dtype)
    for first in range(0, len(gradient), 4):
        for group in range(4):
            for j in range(WIDTH):
                bits, share = used[first + group, j], gradient[first + group, j]
                if largest:  # pixels that tie, as under a mask, share the gradient
                    ties = (bits & 1) + (bits >> 1 & 1) + (bits >> 2 & 1) + (bits >> 3)
                    share /= np.float32(max(ties, 1))
                for block in range(4):
                    passed = share if bits & np.uint8(1 << block) else np.float32(0)
                    z[(4 * group + block) * WIDTH + j] = passed
                    total[12 * WIDTH + j] += passed
        for k in range(12):
            x = pixels[k // 4, 16 * first + k % 4 :]
            for j in range(WIDTH):
                product = total[k * WIDTH + j]
                for block in range(16):
                    product += x[4 * block] * z[block * WIDTH + j]
                total[k * WIDTH + j] = product
    return total


class LinearReluPool(torch.autograd.Function):
    """Maps (batch, 3, pixels) and weights (13, 64), the bias last, to (batch, pixels / 16, 64).

    Pooling takes the `largest`, or else the sum. The maps get no gradient.
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, largest: bool) -> Tensor:
        pooled = maps.new_empty(len(maps), maps.shape[2] // 16, WIDTH)
        pixels, flat = maps.numpy(), weight.detach().numpy().flatten()
        used = np.empty(pooled.shape, np.uint8)
        _each_map(_forward, pixels, repeat(flat), repeat(largest), pooled.numpy(), used)
        ctx.given = pixels, used, repeat(largest)
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        parts = _each_map(_backward, *ctx.given, gradient.contiguous().numpy())
        return None, torch.from_numpy(np.sum(parts, axis=0)).view(13, WIDTH), None


def _each_map(kernel: Any, *arguments: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(kernel, *arguments))
