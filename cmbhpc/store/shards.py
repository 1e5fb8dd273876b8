"""Write a dataset as HDF5 shards, a manifest and one virtual file.

A shard's name ends with the start of its checksum, so one rename commits data and checksum
together, and a job that resumes needs no other record.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from cmbhpc.arrays import Array
from cmbhpc.errors import StoreError
from cmbhpc.runtime.progress import say
from cmbhpc.store.files import file_checksum, json_checksum, write_bytes, write_json
from cmbhpc.store.tensors import array_checksum

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
VIRTUAL_FILE = "data.h5"
_NAME_DIGITS = 16


def open_hdf5(path: Path) -> Any:
    """Without HDF5's locks, which fail on Lustre; no file here has a second writer."""
    return h5py.File(path, "r", locking=False)


@dataclass(frozen=True)
class Rows:
    """The rows of one shard: columns of equal length, and the points that gave no row."""

    columns: dict[str, Array]
    failures: list[dict[str, Any]] = field(default_factory=list)


def stored_shards(folder: Path) -> dict[int, Path]:
    return {int(path.name.split("-")[0]): path for path in folder.glob("shards/[0-9]*-*.h5")}


def matches_name(path: Path, checksum: str) -> bool:
    return path.stem.endswith(f"-{checksum[:_NAME_DIGITS]}")


class ShardWriter:
    """Every rank makes one; each shard number must go to one rank only."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._found = stored_shards(folder)

    def ensure(self, number: int, compute: Callable[[], Rows]) -> dict[str, Any]:
        """Describe shard `number`, computing it first unless an intact one is there."""
        path = self._found.get(number)
        checksum = file_checksum(path) if path else ""
        reused = path is not None and matches_name(path, checksum)
        if not reused:
            if path:
                say(f"{path} is damaged: computing it again")
                path.unlink(missing_ok=True)
            checksum = self._write(number, compute())
        path = self._path(number, checksum)
        with open_hdf5(path) as file:
            return {
                "file": f"shards/{path.name}",
                "sha256": checksum,
                "bytes": path.stat().st_size,
                "rows": int(file.attrs["rows"]),
                "failures": json.loads(file.attrs["failures"]),
                "reused": reused,
            }

    def _path(self, number: int, checksum: str) -> Path:
        return self.folder / "shards" / f"{number:06d}-{checksum[:_NAME_DIGITS]}.h5"

    def _write(self, number: int, rows: Rows) -> str:
        (count,) = {len(column) for column in rows.columns.values()} or {0}
        for name, column in rows.columns.items():
            if not np.isfinite(column).all():
                raise StoreError(f"refusing to store values of {name} that are not finite")
        # In memory: HDF5 meets a full disk with garbled errors, and can crash when it closes.
        with h5py.File(image := BytesIO(), "w") as file:
            file.attrs.update(rows=count, failures=json.dumps(rows.failures))
            for name, column in rows.columns.items():
                file.create_dataset(name, data=column, track_times=False)
        checksum = hashlib.sha256(image.getbuffer()).hexdigest()
        write_bytes(self._path(number, checksum), image.getbuffer())
        return checksum

    def finish(
        self,
        shards: Sequence[Mapping[str, Any]],
        *,
        units: Mapping[str, str],
        constants: Mapping[str, Array],
        facts: Mapping[str, Any],
    ) -> str:
        """Write the virtual file, then the manifest. Return a checksum of all the rows.

        `constants` are arrays that hold for every row, such as ell; `facts` go in the manifest.
        """
        failures = [failure for shard in shards for failure in shard["failures"]]
        filled = [
            {key: shard[key] for key in ("file", "sha256", "bytes", "rows")}
            for shard in shards
            if shard["rows"]
        ]
        if not filled:
            raise StoreError(f"every point failed, the first with: {failures[0]['reason']}")
        with open_hdf5(self.folder / filled[0]["file"]) as first:
            columns = {
                name: {"dtype": data.dtype.name, "shape": data.shape[1:], "unit": units[name]}
                for name, data in first.items()
            }
        manifest = {
            "format_version": FORMAT_VERSION,
            "rows": sum(shard["rows"] for shard in filled),
            "columns": columns,
            "constants": list(constants),
            "constant_checksums": {n: array_checksum({n: a}) for n, a in constants.items()},
            **facts,
            "failures": failures,
            "shards": filled,
        }
        with h5py.File(image := BytesIO(), "w") as file:
            file.attrs.update({key: v for key, v in facts.items() if isinstance(v, str)})
            file.attrs["format_version"] = FORMAT_VERSION
            for name, array in constants.items():
                file[name] = array
            for name, column in columns.items():
                _link(file, name, column, filled)
        write_bytes(self.folder / VIRTUAL_FILE, image.getbuffer())
        write_json(self.folder / MANIFEST, manifest | {"sha256": json_checksum(manifest)})
        return json_checksum([shard["sha256"] for shard in filled])


def _link(file: Any, name: str, column: Mapping[str, Any], shards: list[dict[str, Any]]) -> None:
    rows = sum(shard["rows"] for shard in shards)
    layout = h5py.VirtualLayout((rows, *column["shape"]), column["dtype"])
    start = 0
    for shard in shards:
        # A relative name, which HDF5 looks up beside the virtual file: the folder may move.
        source = h5py.VirtualSource(shard["file"], name, (shard["rows"], *column["shape"]))
        layout[start : start + shard["rows"]] = source
        start += shard["rows"]
    # HDF5 fills in for a missing shard without a word; zeros could pass for data.
    fill = np.nan if np.dtype(column["dtype"]).kind == "f" else -1
    file.create_virtual_dataset(name, layout, fillvalue=fill).attrs["unit"] = column["unit"]
