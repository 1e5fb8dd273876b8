"""`cmbhpc run`: the same stage commands that a cluster job calls, one after another."""

import time
from collections.abc import Sequence
from tempfile import NamedTemporaryFile

from cmbhpc.errors import LaunchError
from cmbhpc.runtime.launch import ALONE, gpu_count, mpirun, run_command, torchrun
from cmbhpc.runtime.pools import pool_name
from cmbhpc.settings.layers import to_toml
from cmbhpc.stages.commands import NO_RESULT, THEORIES, run_stage
from cmbhpc.stages.generate_maps import check_maps
from cmbhpc.stages.job import Job
from cmbhpc.stages.sample import check_sampling
from cmbhpc.stages.train_emulator import check_design


def run_pipeline(job: Job) -> int:
    started, stages = time.monotonic(), _checked_stages(job)
    launchers = None if job.world.size > 1 else _launchers(job, stages)
    job.world.on_root(job.remember_settings)
    job.world.on_root(job.retire_outdated_results)
    job.say(f"Fitting {job.planck.name if job.planck else 'a SIMULATED sky'} in {job.run.path}")

    outcome = 0
    for number, stage in enumerate(stages, start=1):
        job.say(f"[{number}/{len(stages)}] cmbhpc {stage}")
        code = _launch(job, stage, *launchers[stage]) if launchers else _in_these_ranks(job, stage)
        if code and not (code == NO_RESULT and stage.startswith("sample")):
            return code
        outcome = outcome or code
    job.say(f"Finished in {time.monotonic() - started:.0f} s")
    return outcome


def _checked_stages(job: Job) -> list[str]:
    settings = job.settings
    theories = [name for name in THEORIES if name != "cvae" or settings.cvae.conditional]
    check_design(settings, settings.spectra.rows)
    for theory in theories:
        check_sampling(job, theory)
    alone = job.world.size == 1 and settings.sample.pool == "mpi"
    pool_name(settings.sample.pool, settings.launch.ranks if alone else job.world.size, cores=1)
    stages = ["generate spectra", "train emulator", "generate binned", "train cvae"]
    stages += [f"sample --theory {theory}" for theory in theories]
    if settings.maps.cosmologies:
        check_maps(job)
        stages.append("generate maps")
    return [*stages, "report"]


def _launchers(job: Job, stages: list[str]) -> dict[str, tuple[Sequence[str], int]]:
    """The words that start each stage, and its number of ranks."""
    settings, ranks = job.settings, job.settings.launch.ranks
    gpus = 0 if settings.cvae.device == "cpu" else gpu_count()
    if settings.cvae.device == "cuda" and not gpus:
        raise LaunchError("cvae.device is cuda, but torch finds no GPU")
    on_mpi = ("generate", "sample") if settings.sample.pool == "mpi" else ("generate",)
    under_mpi = (mpirun(settings.launch.mpirun, ranks), ranks)
    launchers = {stage: under_mpi if stage.startswith(on_mpi) else (ALONE, 1) for stage in stages}
    return launchers | {"train cvae": (torchrun(gpus or ranks), gpus or ranks)}


def _in_these_ranks(job: Job, stage: str) -> int:
    command, _, theory = stage.partition(" --theory ")
    return int(job.world.broadcast(run_stage(job, command, theory or None)))


def _launch(job: Job, stage: str, launcher: Sequence[str], ranks: int) -> int:
    # Not the folder's config.toml, which another command may rewrite meanwhile.
    with NamedTemporaryFile(dir=job.run.path, prefix=".settings-", suffix=".toml") as settings:
        settings.write(to_toml(job.settings).encode())
        settings.flush()
        arguments = [*stage.split(), f"--out={job.run.path}", f"--config={settings.name}"]
        # Each chain would print its own table, which the report is about to print side by side.
        return run_command(launcher, arguments, ranks=ranks, mute=stage.startswith("sample"))
