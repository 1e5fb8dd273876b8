"""`cmbhpc status`."""

import time
from collections.abc import Iterator
from pathlib import Path

from cmbhpc.errors import StoreError
from cmbhpc.stages.analysis_products import analysis_products
from cmbhpc.stages.commands import THEORIES
from cmbhpc.stages.job import Job
from cmbhpc.stages.sphere_checks import why_no_exact
from cmbhpc.store.files import read_json
from cmbhpc.store.run import PLAN, Product
from cmbhpc.store.tensors import MODEL_FILE, peek


def products(job: Job) -> Iterator[Product]:
    """Those that the settings call for. Some need a user's file, such as the mask."""
    yield from (job.spectra, job.emulator, job.binned, job.cvae, *map(job.chain, THEORIES))
    if job.settings.analyse.enabled:
        yield from analysis_products(job)
    if job.settings.maps.cosmologies or job.run.record(job.templates):
        yield from (*job.templates.needs, job.templates)
        yield from (job.maps, job.bands, job.sphere, job.calibration)
        yield from () if why_no_exact(job) else (job.exact,)


def status(job: Job) -> None:
    if not job.world.is_root:
        return
    try:
        for product in products(job):
            print(f"{product.name:15} {_state(job, product)}")
    except FileNotFoundError as error:
        print(f"{'the rest':15} unknown without {error.filename}")


def _state(job: Job, product: Product) -> str:
    running, command = job.run.is_running(product), f"`cmbhpc {product.command}`"
    if why := job.run.mismatch(product):
        return f"{why}, and a job is writing it" if running else f"{why}: run {command}"
    if job.run.is_done(product) and not running:
        return str(job.run.record(product)["summary"])
    try:
        so_far = _progress(job.run.folder(product))
    except (StoreError, FileNotFoundError) as error:  # the latter, if the stage has just ended
        so_far = f" ({error})"
    return f"running{so_far}" if running else f"cut off{so_far}: {command} resumes it"


def _progress(folder: Path) -> str:
    if (folder / PLAN).is_file():
        done, total = len([*folder.glob("shards/*.h5")]), read_json(folder / PLAN)["shards"]
        return f", {done:,} of {total:,} shards"
    checkpoints = [path for path in folder.glob("*.safetensors") if path.name != MODEL_FILE]
    if not checkpoints:
        return ""
    latest = max(checkpoints, key=lambda path: path.stat().st_mtime)
    (shapes, facts), age = peek(latest), max(0, time.time() - latest.stat().st_mtime)
    if "samples" in shapes:
        return f", {shapes['samples'][0]:,} steps saved {age:,.0f} s ago"
    if "epoch" not in facts:
        return ""
    loss = f", validation loss {facts['losses'][-1]:.4g}" if facts["losses"] else ""
    return f", {facts['epoch']} epochs and {facts['step']} steps saved {age:,.0f} s ago{loss}"
