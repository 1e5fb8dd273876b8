"""Global batches that are the same on any number of ranks.

The rows are cut into as many consecutive lanes as the batch has places, and each step takes one
row from every lane. A rank owns some lanes, so it reads and keeps only its own part of the data.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cmbhpc.arrays import Array
from cmbhpc.errors import InputError
from cmbhpc.runtime.ddp import Replicas
from cmbhpc.runtime.seeds import stream

READ_BYTES = 2**24
GPU_SHARE = 0.6  # of the free memory; the rest is for the network


@dataclass(frozen=True)
class Batch:
    """One rank's rows of a global batch of `size`."""

    rows: Tensor
    size: int
    share: slice
    generator: torch.Generator

    def noise(self, columns: int) -> Tensor:
        """Unit Gaussians for these rows; drawn for the whole batch, so any rank count agrees."""
        whole = torch.randn(self.size, columns, generator=self.generator, device=self.rows.device)
        return whole[self.share].to(self.rows.dtype)

    def signs(self, columns: int) -> Tensor:
        """Plus or minus one for these rows. Every rank draws them all, so a draw gives eight."""
        device, shape = self.rows.device, (self.size, math.ceil(columns / 8))
        drawn = torch.randint(256, shape, generator=self.generator, device=device)[self.share]
        bits = torch.arange(256, device=device)[:, None] >> torch.arange(8, device=device) & 1
        return torch.embedding((2 * bits - 1).to(self.rows.dtype), drawn).flatten(1)[:, :columns]

    def shared_noise(self, count: int) -> Tensor:
        """Unit Gaussians that all rows and ranks have in common."""
        drawn = torch.randn(count, generator=self.generator, device=self.rows.device)
        return drawn.to(self.rows.dtype)


class Batches:
    """Rows `rows` of a table, of which `read(start, stop)` gives any part.

    If a rank's rows take more than `memory` bytes, each batch is read while the last one trains.
    """

    def __init__(
        self,
        read: Callable[[int, int], Array],
        rows: range,
        *,
        batch: int,
        replicas: Replicas,
        seed: int,
        purpose: str,
        memory: float = math.inf,
    ) -> None:
        self.size = min(batch, len(rows))
        if self.size < replicas.size:
            raise InputError(f"a {purpose} batch of {self.size} cannot feed {replicas.size} ranks")
        self.steps = len(rows) // self.size
        self._seed, self._purpose, self._device = seed, purpose, replicas.device
        self._share = replicas.share(self.size)
        edges = rows.start + np.arange(self.size + 1) * len(rows) // self.size
        edges = edges[self._share.start : self._share.stop + 1]
        self._starts, self._lengths = edges[:-1] - edges[0], np.diff(edges)
        self._read, self._first = read, int(edges[0])
        self._table = _keep(read, int(edges[0]), int(edges[-1]), replicas.device, memory)

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Batch]:
        """The batches of an epoch, with fresh noise. No row comes twice."""
        rng = stream(self._seed, self._purpose, epoch)
        order, noise_seeds = rng.permutation(self.steps), rng.integers(2**62, size=self.steps)
        offsets = rng.integers(2**62, size=self.size)[self._share]
        places = self._starts + (order[:, None] + offsets) % self._lengths
        generator = torch.Generator(self._device)
        for step, rows in enumerate(self._rows(places[first_step:]), start=first_step):
            generator.manual_seed(int(noise_seeds[step]))
            yield Batch(rows.to(self._device), self.size, self._share, generator)

    def _rows(self, places: Array) -> Iterator[Tensor]:
        if self._table is not None:
            for index in torch.from_numpy(places).to(self._table.device):
                yield self._table.index_select(0, index)
            return
        with ThreadPoolExecutor(1) as reader:
            ahead = [reader.submit(self._fetch, first) for first in places[:1]]
            for step in range(len(places)):
                ahead += [reader.submit(self._fetch, then) for then in places[step + 1 : step + 2]]
                yield ahead.pop(0).result()

    def _fetch(self, places: Array) -> Tensor:
        rows = (self._first + places).tolist()
        return torch.from_numpy(np.concatenate([self._read(row, row + 1) for row in rows]))


def _keep(
    read: Callable[[int, int], Array], start: int, stop: int, device: torch.device, memory: float
) -> Tensor | None:
    """The rows, on the GPU if they fit there, and else in main memory if they fit there."""
    example = torch.from_numpy(read(start, start + 1))
    size = (stop - start) * example.nbytes
    fits = device.type == "cuda" and size < GPU_SHARE * torch.cuda.mem_get_info(device)[0]
    if size > memory and not fits:
        return None
    step = max(1, READ_BYTES // example.nbytes)
    table = example.new_empty(stop - start, *example.shape[1:], device=device if fits else "cpu")
    for first in range(start, stop, step):
        last = min(first + step, stop)
        table[first - start : last - start] = torch.from_numpy(read(first, last))
    return table
