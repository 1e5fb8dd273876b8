"""The stage commands. Each loads when it is called, so that `--help` is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from cmbhpc.stages.job import Job

THEORIES = ("emulator", "cvae", "camb")
NO_RESULT = 3  # the exit code of a chain that may not be reported


class Command(NamedTuple):
    module: str
    function: str
    help: str


COMMANDS = {
    "run": Command("pipeline", "run_pipeline", "every stage in turn, under mpirun and torchrun"),
    "generate spectra": Command("generate_spectra", "generate_spectra", "CAMB spectra, under MPI"),
    "generate binned": Command("generate_spectra", "generate_binned", "the CVAE's training rows"),
    "generate maps": Command("generate_maps", "generate_maps", "magnetised skies, under MPI"),
    "train emulator": Command("train_emulator", "train_emulator", "fit the emulator"),
    "train cvae": Command("train_cvae", "train_cvae", "train the CVAE, alone or under torchrun"),
    "sample": Command("sample", "sample", "sample the posterior with emcee"),
    "report": Command("report", "report", "print the tables and draw the triangle plot"),
    "status": Command("status", "status", "what is done in a run folder, and what is not"),
}


def run_stage(job: "Job", name: str, theory: str | None = None) -> int:
    """Run one command on these ranks, and return its exit code."""
    command = COMMANDS[name]
    stage = getattr(import_module(f"cmbhpc.stages.{command.module}"), command.function)
    return int((stage(job, theory) if theory else stage(job)) or 0)
