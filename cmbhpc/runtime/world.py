"""The processes that run one command together, and how they were started."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

# In order of trust: mpirun inside a Slurm job sets its own size beside that of its helper step.
_SIZE_VARIABLES = ("CMBHPC_RANKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


class World:
    """One process on its own. The MPI and torch worlds extend it to many."""

    rank = local_rank = 0
    size = local_size = 1

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def broadcast(self, value: Any) -> Any:
        """Rank 0's value, on every rank."""
        return value

    def from_every_rank(self, value: Any) -> list[Any]:
        """Each rank's value, on every rank."""
        return [value]

    def on_root[T](self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0 while the others wait, and give every rank its result."""
        result: T = self.broadcast(action() if self.is_root else None)
        return result

    @contextmanager
    def held_by_root[T](self, context: AbstractContextManager[T]) -> Iterator[T]:
        """Rank 0 enters `context`, such as a lock, while the others wait. All get its value."""
        with ExitStack() as held:
            yield self.on_root(lambda: held.enter_context(context))

    def share(self, things: range) -> range:
        """This rank's consecutive part."""
        count = len(things)
        return things[count * self.rank // self.size : count * (self.rank + 1) // self.size]


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def requested_ranks() -> tuple[str, int] | None:
    """How many processes a launcher says it started, and the variable that says so."""
    for variable in ("WORLD_SIZE",) if under_torchrun() else _SIZE_VARIABLES:
        if os.environ.get(variable, "").isdigit():
            return variable, int(os.environ[variable])
    return None


def under_launcher() -> bool:
    """Whether this process may be one of several."""
    if requested := requested_ranks():
        return requested[1] > 1
    return any(name in os.environ for name in ("PMI_RANK", "PMIX_RANK", "PALS_RANKID"))
