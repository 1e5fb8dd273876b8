"""Kill the ranks of a stage at random moments, and let it resume."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from helpers import ENVIRONMENT, words
from small_runs import checksum

from cmbhpc.store.locks import is_locked
from cmbhpc.store.tensors import load_tensors

OFTEN = tuple(f"{name}.checkpoint_seconds=0.05" for name in ("cvae", "sphere", "sample"))


@dataclass(frozen=True)
class Stage:
    """`launchers` are pairs of a rank count and whether torchrun starts them."""

    command: str
    name: str
    folder: str
    launchers: tuple[tuple[int, bool], ...]
    code: int = 0

    def content(self, out):
        """What must not depend on kills: all but the timings."""
        if not self.command.startswith("sample"):
            return checksum(out / self.folder)
        arrays, facts = load_tensors(out / self.folder / "chain.safetensors")
        theory = Path(self.folder).name
        exported = [path.read_bytes() for path in sorted(out.glob(f"chains/**/{theory}_*.txt"))]
        return [*map(np.ndarray.tobytes, arrays.values()), facts["cost"]["evaluations"], exported]

    def has_saved(self, out):
        patterns = ("shards/*.h5", "*.safetensors")
        return any(any((out / self.folder).glob(pattern)) for pattern in patterns)


ANY_RANKS = ((1, False), (2, False), (3, False))
SPECTRA = Stage("generate spectra", "spectra", "data/spectra", ANY_RANKS)
CVAE = Stage("train cvae", "cvae", "models/cvae", ((2, False),))
CHAIN = Stage("sample", "emulator-chain", "chains/state/emulator", ANY_RANKS[1:])


def descendants(pid):
    found = []
    with suppress(OSError):  # it has ended
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                found += [child, *descendants(child)]
    return found


def command_line(pid):
    """Empty once the process is dead."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[:-1]
    return []


def kill_ranks(launcher, rng):
    """One rank, or every process at once as when a node fails. Return the processes."""
    family = [launcher, *descendants(launcher)]
    ranks = [pid for pid in family if b"cmbhpc" in command_line(pid)[2:4]]
    for pid in [rng.choice(ranks)] if ranks and rng.random() < 0.7 else family:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return family


def attempt(stage, out, rng, delay, *, after_saving=False):
    """Run the stage, and kill it `delay` seconds into its work. Return its exit code and log."""
    ranks, torch = stage.launchers[rng.integers(len(stage.launchers))]
    command, family = words(stage.command, out, *OFTEN, ranks=ranks, torch=torch), []
    with (out / "log").open("w+") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with subprocess.Popen(command, env=ENVIRONMENT, **streams) as process:
            while process.poll() is None and not (
                is_locked(out / ".locks" / stage.name)
                and (stage.has_saved(out) or not after_saving)
            ):
                time.sleep(0.005)
            try:
                process.wait(delay)
            except subprocess.TimeoutExpired:
                family = kill_ranks(process.pid, rng)
        while any(map(command_line, family)):  # the others must end by themselves
            time.sleep(0.01)
        log.seek(0)
        text = log.read()
    assert family or process.returncode == stage.code, text
    assert "damaged" not in text
    return process.returncode, text


def disturbed_runs(stage, out, *, kills, window, seed):
    """Make the stage's output in `out` again under fire. Yield each time that it is finished.

    A kill comes up to `window` seconds after the stage has taken its lock. The first waits until
    something is saved, so that there is work to resume.
    """
    rng, logs, first = np.random.default_rng(seed), "", True
    while kills:
        shutil.rmtree(out / stage.folder)
        code, hits = None, 0
        while code != stage.code:
            delay = rng.uniform(0, window) if kills else None
            code, log = attempt(stage, out, rng, delay, after_saving=first)
            hit = code != stage.code
            logs, first, hits, kills = logs + log, first and not hit, hits + hit, kills - hit
        window /= 1 if hits else 3
        assert not list(out.rglob("*.partial")), logs
        yield
    print(f"{stage.command}: resumed {logs.count('resuming') or logs.count('done before')} times")
