"""The stage commands. Each loads when it is called, so that `--help` is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from cmbhpc.stages.job import Job

THEORIES = ("emulator", "cvae", "camb")
NETWORKS = {"train cvae": "cvae", "train sphere": "sphere"}  # and their sections of the settings
NO_RESULT = 3  # the exit code of a chain or a prediction that may not be reported


class Command(NamedTuple):
    module: str
    function: str
    help: str


COMMANDS = {
    "run": Command("pipeline", "run_pipeline", "every stage in turn, under mpirun and torchrun"),
    "generate spectra": Command("generate_spectra", "generate_spectra", "CAMB spectra, under MPI"),
    "generate binned": Command("generate_spectra", "generate_binned", "the CVAE's training rows"),
    "generate surveys": Command("generate_spectra", "generate_surveys", "CAMB for `analyse`"),
    "generate maps": Command("generate_maps", "generate_maps", "magnetised skies, under MPI"),
    "generate bands": Command("generate_bands", "generate_bands", "the skies' band powers"),
    "train emulator": Command("train_emulator", "train_emulator", "fit the emulator"),
    "train cvae": Command("train_cvae", "train_cvae", "train the CVAE, alone or under torchrun"),
    "train sphere": Command("train_sphere", "train_sphere", "train the network that reads maps"),
    "calibrate": Command("calibrate", "calibrate", "calibrate that network's errors, and judge it"),
    "exact": Command("exact", "exact", "sample the exact likelihood of whole test skies"),
    "sample": Command("sample", "sample", "sample the posterior with emcee"),
    "analyse": Command("analyse", "analyse", "study the CVAE's latent space, in a pool"),
    "report": Command("report", "report", "print the tables, and write report.html"),
    "status": Command("status", "status", "what is done in a run folder, and what is not"),
    "plan": Command("plan", "plan", "check the settings, and list the stages that they call for"),
    "doctor": Command("doctor", "doctor", "check ranks, threads, GPUs, the file system and data"),
}


def run_stage(job: Job, name: str, theory: str | None = None) -> int:
    """Run one command on these ranks, and return its exit code."""
    command = COMMANDS[name]
    stage = getattr(import_module(f"cmbhpc.stages.{command.module}"), command.function)
    return int((stage(job, theory) if theory else stage(job)) or 0)
