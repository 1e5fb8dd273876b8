"""`cmbhpc status`."""

from cmbhpc.stages.commands import THEORIES
from cmbhpc.stages.job import Job
from cmbhpc.stages.sphere_checks import why_no_exact
from cmbhpc.store.run import Product


def status(job: Job) -> None:
    if not job.world.is_root:
        return
    spectra = (job.spectra, job.emulator, job.binned, job.cvae, *map(job.chain, THEORIES))
    for product in (*spectra, *job.templates.needs, job.templates):
        print(f"{product.name:15} {_state(job, product)}")
    try:
        exact = () if why_no_exact(job) else (job.exact,)
        for product in (job.maps, job.bands, job.sphere, job.calibration, *exact):
            print(f"{product.name:15} {_state(job, product)}")
    except FileNotFoundError as error:
        print(f"{'maps':15} unknown without the mask, {error.filename}")


def _state(job: Job, product: Product) -> str:
    if job.run.is_done(product):
        return str(job.run.record(product)["summary"])
    if why := job.run.mismatch(product):
        return f"{why}: run `cmbhpc {product.command}`"
    shards = len(list(job.run.folder(product).glob("shards/*.h5")))
    so_far = f", {shards} shards so far" * bool(shards)
    return f"running or cut off{so_far}: `cmbhpc {product.command}` resumes it"
