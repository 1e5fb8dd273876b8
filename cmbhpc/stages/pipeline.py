"""`cmbhpc run`: the same stage commands that a cluster job calls, one after another."""

import time

from cmbhpc.runtime.launch import ALONE, gpu_count, mpirun, run_command, torchrun
from cmbhpc.stages.commands import NO_RESULT, THEORIES, run_stage
from cmbhpc.stages.generate_maps import check_maps
from cmbhpc.stages.job import Job
from cmbhpc.stages.sample import check_sampling
from cmbhpc.stages.train_emulator import check_design


def run_pipeline(job: Job) -> int:
    started, settings = time.monotonic(), job.settings
    theories = [name for name in THEORIES if name != "cvae" or settings.cvae.conditional]
    check_design(settings, settings.spectra.rows)
    for theory in theories:
        check_sampling(job, theory)
    if job.world.size == 1:
        mpirun(settings.launch.mpirun, settings.launch.ranks)
    stages = ["generate spectra", "train emulator", "generate binned", "train cvae"]
    stages += [*(f"sample --theory {theory}" for theory in theories)]
    if settings.maps.cosmologies:
        check_maps(job)
        stages.append("generate maps")
    stages.append("report")
    job.world.on_root(job.remember_settings)
    job.say(f"Fitting {job.planck.name if job.planck else 'a SIMULATED sky'} in {job.run.path}")

    outcome = 0
    for number, stage in enumerate(stages, start=1):
        job.say(f"[{number}/{len(stages)}] cmbhpc {stage}")
        code = _in_these_ranks(job, stage) if job.world.size > 1 else _launch(job, stage)
        if code and not (code == NO_RESULT and stage.startswith("sample")):
            return code
        outcome = outcome or code
    job.say(f"Finished in {time.monotonic() - started:.0f} s")
    return outcome


def _in_these_ranks(job: Job, stage: str) -> int:
    command, _, theory = stage.partition(" --theory ")
    return int(job.world.broadcast(run_stage(job, command, theory or None)))


def _launch(job: Job, stage: str) -> int:
    settings, launcher, ranks = job.settings, list(ALONE), 1
    if stage.startswith("generate") or (
        stage.startswith("sample") and settings.sample.pool == "mpi"
    ):
        ranks = settings.launch.ranks
        launcher = mpirun(settings.launch.mpirun, ranks)
    elif stage == "train cvae":
        gpus = 0 if settings.cvae.device == "cpu" else gpu_count()
        ranks = gpus or settings.launch.ranks
        launcher = torchrun(ranks)
    arguments = [*stage.split(), f"--out={job.run.path}"]
    # Each chain would print its own table, which the report is about to print side by side.
    return run_command(launcher, arguments, ranks=ranks, mute=stage.startswith("sample"))
