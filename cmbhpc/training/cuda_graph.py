"""Replay a pass as one CUDA graph. Our networks' kernels take longer to launch than to run."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from cmbhpc.training.batches import Batch

WARM_UP_PASSES = 2  # libraries allocate and choose their kernels, which a recording forbids


class Replayed:
    """`work(batch)` for freshly drawn batches of one shape, with the same noise and results.

    `work` may write gradients and the buffers of `module`, and must never wait for the GPU.
    """

    def __init__(self, work: Callable[[Batch], None], module: nn.Module, example: Batch) -> None:
        rows = example.rows.clone()
        self._batch = replace(example, rows=rows, generator=torch.Generator(rows.device))
        before = [buffer.clone() for buffer in module.buffers()]
        side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_PASSES):
                work(self._batch)
        self._graph = torch.cuda.CUDAGraph()
        self._graph.register_generator_state(self._batch.generator)
        with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
            work(self._batch)
        for buffer, value in zip(module.buffers(), before, strict=True):
            buffer.copy_(value)

    def __call__(self, batch: Batch) -> None:
        self._batch.rows.copy_(batch.rows)
        self._batch.generator.manual_seed(batch.generator.initial_seed())
        self._graph.replay()
