"""Join torch's process group: under torchrun, from MPI ranks, or not at all."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from cmbhpc.errors import LaunchError
from cmbhpc.runtime.progress import say
from cmbhpc.runtime.threads import cap_threads, thread_count, usable_cores
from cmbhpc.runtime.world import World

_BALLOT_SECONDS = 0.5


class TorchWorld(World):
    """The processes of torchrun. Python objects travel over gloo, so no MPI is needed."""

    def __init__(self) -> None:
        dist.init_process_group("gloo", timeout=timedelta(days=1))  # rank 0 may make missing inputs
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.local_rank = int(os.environ["LOCAL_RANK"])
        self.local_size = int(os.environ["LOCAL_WORLD_SIZE"])
        cap_threads(max(1, len(usable_cores()) // self.local_size))

    def broadcast(self, value: Any) -> Any:
        box = [value]
        dist.broadcast_object_list(box)
        return box[0]

    def from_every_rank(self, value: Any) -> list[Any]:
        values = [None] * self.size
        dist.all_gather_object(values, value)
        return values


class Replicas:
    """The copies of one network that train together. Alone, every exchange is a no-op."""

    def __init__(self, device: torch.device, group: dist.ProcessGroup | None = None) -> None:
        self.device, self.group = device, group
        self.rank = dist.get_rank(group) if group else 0
        self.size = dist.get_world_size(group) if group else 1

    def total(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sum over ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor, group=self.group)
        return tensor

    def from_root(self, tensor: torch.Tensor) -> torch.Tensor:
        """Take rank 0's values, in place."""
        if self.size > 1:
            dist.broadcast(tensor, 0, group=self.group)
        return tensor

    def numbers(self, *values: float) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def wait(self) -> None:
        """Until every rank is here."""
        self.total(self.numbers(0)).item()

    def share(self, count: int) -> slice:
        """This rank's part of `count` things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)


class Vote:
    """Lets all ranks act at the same step. A ballot at every step would stall the GPUs."""

    def __init__(self, replicas: Replicas) -> None:
        self._replicas, self._time = replicas, time.monotonic()
        self._interval = self._steps_left = 1

    def any_rank(self, wish: bool) -> bool:
        """Call it once a step. About twice a second it says whether any rank has the wish."""
        self._steps_left -= 1
        if self._steps_left:
            return False
        copies, now = self._replicas, time.monotonic()
        wishes, seconds = copies.total(copies.numbers(wish, now - self._time)).tolist()
        too_soon = seconds / copies.size < _BALLOT_SECONDS
        self._interval = 2 * self._interval if too_soon else max(1, self._interval // 2)
        self._steps_left, self._time = self._interval, now
        return bool(wishes)


def choose_device(wanted: str, world: World) -> torch.device:
    """A GPU if every rank can have its own, which NCCL needs.

    GPUs are told apart by their ids, since srun may show each rank another one as number 0.
    """
    gpus = 0 if wanted == "cpu" else torch.cuda.device_count()
    index = world.local_rank % max(gpus, 1)
    mine = str(torch.cuda.get_device_properties(index).uuid) if gpus else None
    found = set(world.from_every_rank(mine)) - {None}
    if len(found) == world.size:
        return torch.device("cuda", index)
    shortage = f"{world.size} ranks have {len(found)} GPUs between them"
    if wanted == "cuda":
        raise LaunchError(f"the device is set to cuda, but {shortage}: start one rank a GPU")
    if not found and wanted == "auto" and "SLURM_GPUS_ON_NODE" in os.environ and world.is_root:
        say("torch sees none of this job's GPUs, so training runs on the CPUs: run `cmbhpc doctor`")
    if found and world.is_root:
        say(f"{shortage}, so training runs on the CPUs; start one rank a GPU to use them")
    return torch.device("cpu")


@contextmanager
def replicas(world: World, wanted_device: str) -> Iterator[Replicas]:
    """NCCL between GPUs, gloo between CPUs."""
    torch.set_num_threads(thread_count())  # torch keeps a count of its own, read at import
    device = choose_device(wanted_device, world)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if world.size == 1 and not dist.is_initialized():
        yield Replicas(device)
        return
    if not dist.is_initialized():
        _join_from_mpi(world)
    group = dist.new_group(backend="nccl" if device.type == "cuda" else "gloo")
    assert isinstance(group, dist.ProcessGroup)  # every rank is a member
    yield Replicas(device, group)
    dist.barrier()
    dist.destroy_process_group()


def _join_from_mpi(world: World) -> None:
    one_node = world.local_size == world.size
    host = world.broadcast("127.0.0.1" if one_node else socket.gethostname())
    server = TCPStore(host, 0, is_master=True, wait_for_workers=False) if world.is_root else None
    port = world.broadcast(server.port if server else None)
    store = server or TCPStore(host, port)
    dist.init_process_group("gloo", store=store, rank=world.rank, world_size=world.size)
