"""`cmbhpc generate bands`: the filter bank, applied once to every stored map."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from cmbhpc.magnetism import UNITS
from cmbhpc.sky.bands import TEXTURES, BandMeter
from cmbhpc.sky.footprint import Footprint
from cmbhpc.sky.harmonics import PAIRS
from cmbhpc.stages.job import Job
from cmbhpc.stages.shards import generate
from cmbhpc.stages.sphere_checks import check_input_size
from cmbhpc.store.dataset import Dataset, open_dataset
from cmbhpc.store.shards import Rows


def stored_footprint(job: Job, dataset: Dataset) -> Footprint:
    """Of `data/maps` or `data/bands`."""
    maps, mask = job.settings.maps, np.asarray(dataset["mask"]) if "mask" in dataset else None
    return Footprint(maps.nside, maps.band_limit, maps.patches > 0, mask)


def generate_bands(job: Job) -> None:
    check_input_size(job, "harmonic")
    job.world.on_root(lambda: job.run.require(job.maps))
    maps = open_dataset(job.run.folder(job.maps))
    meter = BandMeter(stored_footprint(job, maps))
    masks = {} if meter.footprint.mask is None else {"mask": meter.footprint.mask}
    generate(
        job,
        job.bands,
        partial(_measure, maps, meter),
        rows=len(maps),
        shard_rows=maps.manifest["shards"][0]["rows"],  # so that one rank reads a shard of maps
        row_bytes=8 * len(PAIRS) * len(meter.edges),
        units={**dict.fromkeys(maps, ""), **UNITS, "powers": "muK^2", "textures": ""},
        constants={"edges": meter.edges, **masks},
        facts={"source": "maps", "powers": list(PAIRS), "textures": TEXTURES},
    )


def _measure(maps: Dataset, meter: BandMeter, start: int, stop: int) -> Rows:
    columns = {name: maps[name][start:stop] for name in maps.manifest["columns"]}
    with threadpool_limits(1, "blas"):  # the last bit of a BLAS sum can depend on the threads
        found = map(meter, columns.pop("maps"), columns["patch"].tolist(), strict=True)
        powers, textures = map(np.array, zip(*found, strict=True))
    return Rows(columns | {"powers": powers, "textures": textures})
