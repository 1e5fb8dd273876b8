"""Fill a dataset's shards on all ranks."""

import math
import shutil
import time
from collections.abc import Callable, Mapping
from typing import Any

from cmbhpc.arrays import Array
from cmbhpc.errors import StoreError
from cmbhpc.runtime.mpi import share_work
from cmbhpc.runtime.progress import progress
from cmbhpc.stages.job import Job
from cmbhpc.store.run import Product, library_versions
from cmbhpc.store.shards import Rows, ShardWriter


def generate(
    job: Job,
    product: Product,
    compute: Callable[[int, int], Rows],
    *,
    rows: int,
    shard_rows: int,
    row_bytes: int | None,
    units: Mapping[str, str],
    constants: Mapping[str, Array],
    facts: Mapping[str, Any],
) -> None:
    """Store `compute(start, stop)` for each shard that is missing or damaged.

    `row_bytes` is None if the caller has checked the disk.
    """
    started = time.monotonic()
    count = math.ceil(rows / shard_rows)
    if row_bytes:
        job.world.on_root(lambda: check_disk(job, product, rows * row_bytes))
    with job.producing(product) as folder:
        versions = job.world.on_root(lambda: job.run.record(product)["versions"])
        writer = ShardWriter(folder)
        job.world.broadcast(None)  # every rank has listed the old shards before any is written

        def fresh_rows(number: int) -> Rows:
            if facts["source"] == "camb" and versions["camb"] != library_versions()["camb"]:
                raise StoreError(
                    f"{folder} was begun with CAMB {versions['camb']}, and rows of two versions"
                    " are never mixed: install that version, or use another --out folder"
                )
            return compute(number * shard_rows, min(rows, (number + 1) * shard_rows))

        def work(number: int) -> dict[str, Any]:
            return writer.ensure(number, lambda: fresh_rows(number)) | {"rank": job.world.rank}

        with progress(product.name, count, show=job.world.is_root) as report:
            finished = iter(range(1, count + 1))
            shards = share_work(job.world, count, work, lambda _: report(next(finished)))
        if not job.world.is_root:
            return
        described = {**facts, "settings": product.recipe, "versions": versions}
        checksum = writer.finish(shards, units=units, constants=constants, facts=described)
        job.finish(product, checksum, _summary(shards, facts["source"], started))


def check_disk(job: Job, product: Product, size: int) -> None:
    """State what the product will take, and refuse if that is not free. On rank 0 only."""
    folder = job.run.folder(product)
    kept = [] if job.run.mismatch(product) else folder.glob("shards/*.h5")
    needed = size - sum(path.stat().st_size for path in kept)
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed > free:
        raise StoreError(f"{folder} needs {_bytes(needed)} of disk, but {_bytes(free)} are free")
    if needed > 0:
        job.say(f"{folder} will take {_bytes(size)} of disk; {_bytes(free)} are free")


def _bytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def _summary(shards: list[dict[str, Any]], source: str, started: float) -> str:
    made = [shard for shard in shards if not shard["reused"]]
    text = f"{sum(shard['rows'] for shard in shards):,} rows (source: {source})"
    text += f" in {len(shards)} shards, {len(shards) - len(made)} of them done before"
    if made:
        ranks = len({shard["rank"] for shard in made})
        text += f"; {time.monotonic() - started:.1f} s on {ranks} rank{'s' * (ranks > 1)}"
    if failures := [failure for shard in shards for failure in shard["failures"]]:
        text += f"; {len(failures)} points failed and are left out: {failures[0]['reason']}"
    return text
