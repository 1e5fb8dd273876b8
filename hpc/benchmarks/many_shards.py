"""A dataset of 10,000 shards: writing it, opening it, and reading from it.

python hpc/benchmarks/many_shards.py
"""

import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from cmbhpc import open_dataset
from cmbhpc.store.shards import Rows, ShardWriter

SHARDS, ROWS = 10_000, 10
COLUMNS = {f"parameter{n}": np.zeros(ROWS) for n in range(7)}
COLUMNS |= {kind: np.ones((ROWS, 72), np.float32) for kind in ("tt", "te", "ee")}


@contextmanager
def timed(what):
    started = time.perf_counter()
    yield
    print(f"{what}: {time.perf_counter() - started:.3g} s", flush=True)


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    writer = ShardWriter(folder)
    with timed("write the shards"):
        shards = [writer.ensure(number, partial(Rows, COLUMNS)) for number in range(SHARDS)]
    with timed("write the manifest and data.h5"):
        writer.finish(shards, units=dict.fromkeys(COLUMNS, ""), constants={}, facts={})
    with timed("open_dataset"):
        dataset = open_dataset(folder)
    with timed("check and read a hundredth of one column"):
        dataset["tt"][: len(dataset) // 100]
    with timed("check and read all of it"):
        dataset["tt"][:]
    with timed("open data.h5 with h5py, and read a row"), h5py.File(folder / "data.h5") as file:
        file["tt"][len(dataset) // 2]
