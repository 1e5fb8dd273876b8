"""Keep OpenMP and BLAS within each process's share of the cores."""

import os
from collections.abc import Iterable

from threadpoolctl import threadpool_limits

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def usable_cores() -> set[int]:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def share_of_cores(mine: set[int], on_this_node: Iterable[set[int]]) -> int:
    """This rank's cores, divided among the ranks (itself included) that may also use them."""
    return max(1, len(mine) // sum(bool(mine & cores) for cores in on_this_node))


def thread_count() -> int:
    """The usable cores, or a lower OMP_NUM_THREADS: the user's, or that of `cap_threads`."""
    asked, cores = os.environ.get("OMP_NUM_THREADS", ""), len(usable_cores())
    return min(cores, int(asked)) if asked.isdigit() and int(asked) > 0 else cores


def cap_threads(share: int) -> int:
    """Limit libraries, loaded or not, to `share` threads or the user's lower OMP_NUM_THREADS."""
    threads = min(share, thread_count())
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
    threadpool_limits(threads)
    return threads
