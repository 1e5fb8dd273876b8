"""Fill a dataset's shards on all ranks."""

import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cmbhpc.arrays import Array
from cmbhpc.errors import StoreError
from cmbhpc.runtime.mpi import share_work
from cmbhpc.runtime.progress import progress
from cmbhpc.stages.job import Job
from cmbhpc.store.files import free_bytes, in_bytes, remove_partials, write_json
from cmbhpc.store.run import PLAN, Product, library_versions
from cmbhpc.store.shards import Rows, ShardWriter, stored_shards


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

    In a job array a task takes every Nth shard, and the last to end completes the dataset.
    `row_bytes` is None if the caller has checked the disk.
    """
    started, (part, parts) = time.monotonic(), job.part or (None, 1)
    numbers = range(math.ceil(rows / shard_rows))
    if row_bytes:
        job.world.on_root(lambda: check_disk(job, product, rows * row_bytes))
    with job.producing(product, part) as folder:
        versions = job.world.on_root(lambda: job.run.record(product)["versions"])
        job.world.on_root(lambda: write_json(folder / PLAN, {"shards": len(numbers)}))

        def fresh_rows(number: int) -> Rows:
            if facts["source"] == "camb" and versions["camb"] != library_versions()["camb"]:
                raise StoreError(
                    f"{folder} was begun with CAMB {versions['camb']}, and rows of two versions"
                    " are never mixed: install that version, or use another --out folder"
                )
            return compute(number * shard_rows, min(rows, (number + 1) * shard_rows))

        def ensure(wanted: Sequence[int]) -> dict[int, dict[str, Any]]:
            writer = job.world.on_root(lambda: ShardWriter(folder))

            def work(task: int) -> dict[str, Any]:
                number = wanted[task]
                return writer.ensure(number, lambda: fresh_rows(number)) | {"rank": job.world.rank}

            with progress(product.name, len(wanted), show=job.world.is_root) as report:
                finished = itertools.count(1)
                found = share_work(job.world, len(wanted), work, lambda _: report(next(finished)))
            return dict(zip(wanted, found, strict=False))

        own = numbers[part::parts]
        found = ensure(own)
        with job.world.held_by_root(job.run.turn(product)):
            if job.part:
                if not job.world.on_root(lambda: _is_last_part(job, product, numbers, found)):
                    return
                found |= ensure([number for number in numbers if number not in own])
            if job.world.is_root:
                shards = [found[number] for number in numbers]
                described = {**facts, "settings": product.recipe, "versions": versions}
                checksum = ShardWriter(folder).finish(
                    shards, units=units, constants=constants, facts=described
                )
                job.finish(product, checksum, _summary(shards, facts["source"], started))


def _is_last_part(job: Job, product: Product, numbers: range, own: Mapping[int, Any]) -> bool:
    """Whether this task of an array must check the others' shards, and write the manifest."""
    folder, made = job.run.folder(product), sum(not shard["reused"] for shard in own.values())
    stored = len(stored_shards(folder).keys() & numbers)
    job.say(f"{product.name}: this task made {made} shards; {stored} of {len(numbers)} are there")
    if stored < len(numbers):
        return False
    remove_partials(folder, "shards/*")
    # A finished dataset's manifest may be damaged, so one task always writes it again.
    return bool(made) or 0 in own or not job.run.is_done(product)


def check_disk(job: Job, product: Product, size: int) -> None:
    """State what the product will take, and refuse if that is not free. On rank 0 only."""
    folder = job.run.folder(product)
    kept = [] if job.run.mismatch(product) else folder.glob("shards/*.h5")
    needed = size - sum(path.stat().st_size for path in kept)
    free = free_bytes(folder)
    if needed > free:
        raise StoreError(
            f"{folder} needs {in_bytes(needed)} of disk, but {in_bytes(free)} are free"
        )
    if needed > 0:
        job.say(f"{folder} will take {in_bytes(size)} of disk; {in_bytes(free)} are free")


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
