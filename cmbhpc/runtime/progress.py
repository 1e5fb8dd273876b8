"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

LOG_SECONDS = 10.0


class Report(Protocol):
    def __call__(self, done: float, note: str = "") -> None: ...


def on_terminal() -> bool:
    """mpirun hides the terminal from its ranks, so `cmbhpc run` passes on rich's variable."""
    return os.environ.get("TTY_COMPATIBLE", str(int(sys.stderr.isatty()))) == "1"


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: float, *, show: bool = True) -> Iterator[Report]:
    """Yield a function that takes the amount done so far, and a note."""
    if show and on_terminal():
        with _bar(label, total) as report:
            yield report
        return
    started = last_line = time.monotonic()

    def log(done: float, note: str = "") -> None:
        nonlocal last_line
        if show and (now := time.monotonic()) - last_line >= LOG_SECONDS:
            last_line = now
            say(f"{label}: {done / total:.0%} after {now - started:.0f} s  {note}".rstrip())

    yield log


@contextmanager
def _bar(label: str, total: float) -> Iterator[Report]:
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(bar_width=24),
        rich.TaskProgressColumn(),
        rich.TimeElapsedColumn(),
        rich.TextColumn("{task.fields[note]}", markup=False),
    )
    console = Console(stderr=True)
    with rich.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bars:
        task = bars.add_task(label, total=total, note="")

        def update(done: float, note: str = "") -> None:
            bars.update(task, completed=done, note=note)

        yield update
