"""Whether a run folder can be shared by these ranks, and its files are intact."""

import secrets
from collections.abc import Iterator
from pathlib import Path

from cmbhpc.errors import StoreError
from cmbhpc.runtime.finding import Finding
from cmbhpc.runtime.world import World
from cmbhpc.store.dataset import Dataset
from cmbhpc.store.files import file_checksum, free_bytes, in_bytes, nearest_folder, write_text
from cmbhpc.store.locks import is_locked, locked
from cmbhpc.store.shards import MANIFEST, VIRTUAL_FILE, matches_name, stored_shards
from cmbhpc.store.tensors import load_tensors

LITTLE_ROOM = 5e9


def check_file_system(world: World, run: Path) -> Iterator[Finding]:
    """On every rank. It leaves nothing behind."""
    folder = world.on_root(lambda: nearest_folder(run).resolve())
    probe = world.on_root(lambda: folder / f".doctor-{secrets.token_hex(6)}")
    if failure := world.on_root(lambda: _write(probe)):
        yield Finding("problem", f"{failure}: choose another --out folder, or bind it writable")
        return
    try:
        with world.held_by_root(locked(probe, folder)) as has_locks:
            seen = world.from_every_rank(probe.is_file())
            excluded = world.from_every_rank(world.is_root or is_locked(probe))
    finally:
        probe.unlink(missing_ok=True)
    if not all(seen):
        mend = "choose an --out folder that all nodes share"
        yield Finding("problem", f"{seen.count(False)} ranks cannot see {folder}: {mend}")
    elif not (has_locks and all(excluded)):
        mend = "run one job at a time and no arrays, or have Lustre mounted with `flock`"
        yield Finding("warning", f"locks in {folder} do not reach every rank: {mend}")
    else:
        yield Finding("ok", f"{folder} is writable, and every rank sees its files and locks")
    if world.is_root:
        free = free_bytes(folder)
        mend = ": delete superseded/, or choose another --out folder" * (free < LITTLE_ROOM)
        yield Finding("warning" if mend else "ok", f"{in_bytes(free)} are free{mend}")


def _write(probe: Path) -> str:
    try:
        write_text(probe, "probe")
    except (OSError, StoreError) as error:
        return f"cannot write in {probe.parent} ({error})"
    return ""


def damage_in(world: World, folder: Path) -> Iterator[str]:
    """In this rank's share of a stage's files."""
    if (folder / MANIFEST).is_file():
        yield from _damage_in_dataset(world, folder)
    else:
        yield from _damage_in_loose_shards(world, folder)
    for path in sorted(folder.glob("*.safetensors")) if world.is_root else ():
        try:
            load_tensors(path)
        except StoreError as error:
            yield str(error)


def _damage_in_loose_shards(world: World, folder: Path) -> Iterator[str]:
    if world.is_root and (folder / VIRTUAL_FILE).is_file():
        yield f"{folder / MANIFEST} is missing"
    shards = sorted(stored_shards(folder).values())
    for path in (shards[number] for number in world.share(range(len(shards)))):
        if not matches_name(path, file_checksum(path)):
            yield f"{path} is damaged"


def _damage_in_dataset(world: World, folder: Path) -> Iterator[str]:
    try:
        dataset = Dataset(folder)
        for name in dataset.manifest["constants"]:
            dataset[name]
    except StoreError as error:
        yield str(error)
        return
    for number in world.share(range(len(dataset.manifest["shards"]))):
        try:
            dataset.intact_shard(number)
        except StoreError as error:
            yield str(error)
