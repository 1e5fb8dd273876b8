"""`cmbhpc plan`: what the Slurm scripts ask before they submit or start anything."""

from collections.abc import Iterator
from pathlib import Path

from cmbhpc.settings.layers import to_toml
from cmbhpc.stages.job import Job
from cmbhpc.stages.pipeline import checked_stages
from cmbhpc.stages.sphere_checks import check_sphere
from cmbhpc.store.files import write_text
from cmbhpc.store.run import Product


def plan(job: Job, inputs_of: str | None, save: Path | None, *, listing: bool, start: bool) -> int:
    """Print one stage a line."""
    stages: list[str] = []
    if inputs_of == "sphere":
        check_sphere(job)
    if inputs_of:
        stages += _missing_inputs(job, getattr(job, inputs_of))
    elif listing:
        stages += checked_stages(job)
    if not job.world.is_root:
        return 0
    if start:
        job.remember_settings()
        job.retire_outdated_results()
    if save:
        write_text(save, to_toml(job.settings))
    for stage in dict.fromkeys(stages):
        print(stage)
    return 0


def _missing_inputs(job: Job, product: Product) -> Iterator[str]:
    if job.run.is_done(product):
        return
    for need in product.needs:
        if not job.run.is_done(need):
            yield from _missing_inputs(job, need)
            yield need.command
