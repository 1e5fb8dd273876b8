"""schwimmbad pools, with a worker's exception or death made into an error of the job."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import multiprocess
import schwimmbad

from cmbhpc.errors import LaunchError
from cmbhpc.runtime.mpi import MpiWorld
from cmbhpc.runtime.stopping import stop_requests
from cmbhpc.runtime.threads import cap_threads
from cmbhpc.runtime.world import World

# A pool pickles its callable with every task, so what is large lives here, in each worker.
_shared: Any = None


def _install(shared: Any) -> None:
    global _shared
    _shared = shared


def _guarded[T](function: Callable[[Any, Any], T], task: Any) -> tuple[T | None, str, float]:
    """MPIPool answers an exception by aborting with exit code 0, so none may escape."""
    started = time.process_time()
    try:
        return function(_shared, task), "", time.process_time() - started
    except Exception:
        return None, traceback.format_exc(), 0.0


class _MultiPool(schwimmbad.MultiPool):  # type: ignore[misc]
    """A dead worker's replacement inherits the sampler's handler, and would outlive SIGTERM."""

    @staticmethod
    def Process(context: Any, **options: Any) -> Any:
        process = context.Process(**options)
        process.terminate = process.kill
        return process


class Workers:
    """Calls `function(shared, task)` in a pool, and counts the time spent computing."""

    def __init__(self, pool: Any, name: str, size: int) -> None:
        self._pool, self.name, self.size = pool, name, size
        self._processes = multiprocess.active_children() if name == "multiprocessing" else []
        self._elsewhere = 0.0

    def core_seconds(self) -> float:
        """A clock: the CPU time of the tasks, and of this process while it is not waiting."""
        return time.process_time() + self._elsewhere

    def map[T](self, function: Callable[[Any, Any], T], tasks: Sequence[Any]) -> list[T]:
        before = time.process_time()
        call = partial(_guarded, function)
        answers = self._watched(call, tasks) if self._processes else self._pool.map(call, tasks)
        results, errors, seconds = zip(*answers, strict=True)
        self._elsewhere += sum(seconds) - (time.process_time() - before)
        if any(errors):
            raise RuntimeError(f"a worker of the pool failed:\n{max(errors)}")
        return list(results)

    def _watched(self, call: Callable[[Any], Any], tasks: Sequence[Any]) -> Any:
        pending = self._pool.map_async(call, tasks, chunksize=1)
        while not pending.ready():
            pending.wait(0.5)
            # The pool would replace the worker, and wait for its task for ever.
            if codes := [p.exitcode for p in self._processes if p.exitcode is not None]:
                raise LaunchError(f"a worker of the pool died, with exit code {codes[0]}")
        return pending.get()


def pool_name(wanted: str, ranks: int, cores: int) -> str:
    if ranks > 1:
        if wanted not in ("auto", "mpi"):
            raise LaunchError(f"sample.pool = {wanted} is for one process, not {ranks} ranks")
        return "mpi"
    if wanted == "mpi":
        raise LaunchError("sample.pool = mpi needs at least two ranks: start it with mpirun")
    return ("multiprocessing" if cores > 1 else "serial") if wanted == "auto" else wanted


@contextmanager
def open_pool(name: str, world: World, shared: Any, *, processes: int) -> Iterator[Workers | None]:
    """Rank 0 gets the workers. Other ranks serve until it is done, and then get None."""
    _install(shared)
    if name == "serial":
        yield Workers(schwimmbad.SerialPool(), name, 1)
    elif name == "multiprocessing":
        pool = _MultiPool(processes, _start_worker, (shared,))
        try:
            yield Workers(pool, name, processes)
        finally:
            pool.terminate()
    else:
        assert isinstance(world, MpiWorld)
        pool = None
        # SystemExit is how MPIPool dismisses a worker, but this one has more to do. It also
        # outlives a signal to stop, so that rank 0 can end its round and save the chain.
        with stop_requests(), suppress(SystemExit):
            pool = schwimmbad.MPIPool(world.comm.Dup())
        yield Workers(pool, name, world.size - 1) if pool else None
        if pool:
            pool.close()
            pool.workers.clear()  # or it would close a second time at exit


def _start_worker(shared: Any) -> None:
    cap_threads(1)
    _install(shared)
