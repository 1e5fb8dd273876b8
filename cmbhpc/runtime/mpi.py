"""MPI ranks: joining them, sharing uneven work among them, and stopping them all."""

import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

from cmbhpc.errors import LaunchError
from cmbhpc.runtime.threads import cap_threads, share_of_cores, usable_cores
from cmbhpc.runtime.world import World, requested_ranks, under_launcher

_POLL_SECONDS = 0.001


def load_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise LaunchError(
            f"mpi4py finds no MPI library ({str(error).splitlines()[0]}):"
            " load your site's MPI module, or run `pip install mpich`"
        ) from None
    return MPI


class MpiWorld(World):
    def __init__(self) -> None:
        MPI = load_mpi()
        self.comm = MPI.COMM_WORLD
        self.rank, self.size = self.comm.rank, self.comm.size
        variable, asked = requested_ranks() or ("", self.size)
        if asked != self.size:
            raise LaunchError(
                f"the launcher started {asked} processes ({variable}), but MPI joined {self.size}:"
                " each would do all the work alone. Use the mpirun of the MPI that mpi4py loads,"
                " or srun --mpi=pmi2 (MPICH) or --mpi=pmix (Open MPI), and no apptainer --cleanenv."
                " For one process inside a larger job step, set CMBHPC_RANKS=1."
            )
        node = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank, self.local_size = node.rank, node.size
        cap_threads(share_of_cores(usable_cores(), node.allgather(usable_cores())))
        _unlink_shared_memory()

    def broadcast(self, value: Any) -> Any:
        self.wait_for_all()
        return self.comm.bcast(value)

    def from_every_rank(self, value: Any) -> list[Any]:
        return list(self.comm.allgather(value))

    def wait_for_all(self) -> None:
        """A barrier that sleeps: MPI's own spins, and takes a core from the rank that works."""
        request = self.comm.Ibarrier()
        while not request.Test():
            time.sleep(_POLL_SECONDS)


def _unlink_shared_memory() -> None:
    """Once every rank of the node has mapped it.

    MPICH 5 names the file after the job and step, and leaves it behind when it is killed. A
    requeued job has the same numbers, and would take the old content for its own ranks' messages.
    """
    with suppress(FileNotFoundError):  # no /proc, or another rank was first
        for name in set(re.findall(r"/dev/shm/mpich_\w+", Path("/proc/self/maps").read_text())):
            Path(name).unlink()


@cache
def join_world() -> World:
    """The MPI world if a launcher started this process; else a world of one, without MPI."""
    if under_launcher():
        return MpiWorld()
    cap_threads(len(usable_cores()))
    return World()


def _started_world() -> Any:
    """MPI's world, or None; this starts nothing."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD if mpi and mpi.Is_initialized() else None


def mpi_rank() -> int:
    return int(comm.rank) if (comm := _started_world()) else 0


def abort_other_ranks(code: int) -> None:
    """End the whole job; without this, the ranks that wait for a failed one would hang."""
    if (comm := _started_world()) and comm.size > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.3)  # the launcher drops output that it has not forwarded yet
        comm.Abort(code)


def share_work[T](
    world: World, count: int, work: Callable[[int], T], on_result: Callable[[T], None]
) -> list[T]:
    """Run `work(0)` to `work(count - 1)`, each on the first rank that is free.

    Rank 0 works too: a thread of its own hands out the tasks. It alone calls `on_result` and
    returns the results, in order; the other ranks return an empty list.
    """
    results: dict[int, T] = {}
    remaining = iter(range(world.size, count))
    lock = Lock()

    def exchange(task: int, result: T) -> int:
        with lock:
            results[task] = result
            on_result(result)
            return next(remaining, count)

    if not isinstance(world, MpiWorld):
        for task in range(count if world.is_root else 0):
            exchange(task, work(task))
        return list(results.values())

    def receive(source: int) -> tuple[Any, int]:
        from mpi4py import MPI

        status = MPI.Status()
        while (message := world.comm.improbe(source, status=status)) is None:
            time.sleep(_POLL_SECONDS)
        return message.recv(), status.source

    def serve() -> None:
        from mpi4py import MPI

        busy = min(world.size, count) - 1
        while busy > 0:
            finished, source = receive(MPI.ANY_SOURCE)
            task = exchange(*finished)
            world.comm.send(task, source)
            busy -= task == count

    task = world.rank
    if not world.is_root:
        while task < count:
            world.comm.send((task, work(task)), 0)
            task, _ = receive(0)
        return []
    # Not a `with` block: after an exception it would wait for the other ranks before they are told.
    server = ThreadPoolExecutor(1).submit(serve)
    while task < count:
        task = exchange(task, work(task))
    server.result()
    return [results[task] for task in range(count)]
