"""A run's stored skies, as the network and its calibration read them."""

from dataclasses import dataclass, replace

import numpy as np

from cmbhpc.arrays import Floats, Ints
from cmbhpc.loading import load_templates
from cmbhpc.models.response import Response
from cmbhpc.models.sphere import Moments, Sphere, log_band_powers
from cmbhpc.runtime.world import World
from cmbhpc.sky.footprint import Footprint
from cmbhpc.stages.generate_bands import generate_bands, stored_footprint
from cmbhpc.stages.generate_maps import SPLITS
from cmbhpc.stages.job import Job
from cmbhpc.store.dataset import Dataset, open_dataset
from cmbhpc.store.run import Product
from cmbhpc.training.response_fit import Measured, fit_response

_BLOCK_BYTES = 2**26


def ensure_bands(job: Job) -> None:
    """On every rank. Rank 0 makes them if `cmbhpc generate bands` has not."""
    if not job.is_done(job.bands):
        job.world.on_root(lambda: generate_bands(replace(job, world=World())))


@dataclass(frozen=True, eq=False)
class Skies:
    """The labels of every row, and the dataset that holds the maps or their band powers."""

    dataset: Dataset
    footprint: Footprint
    points: Floats
    patches: Ints
    splits: dict[str, range]

    @classmethod
    def of(cls, job: Job, product: Product) -> Skies:
        job.world.on_root(lambda: job.run.require(product))
        dataset = open_dataset(job.run.folder(product))
        labels = dataset.read_together(job.world, [*job.sky_box.names, "split", "patch"])
        points = np.stack([labels[name] for name in job.sky_box.names], axis=1)
        starts = np.searchsorted(labels["split"], np.arange(len(SPLITS) + 1)).tolist()
        splits = {name: range(*starts[i : i + 2]) for i, name in enumerate(SPLITS)}
        return cls(dataset, stored_footprint(job, dataset), points, labels["patch"], splits)

    def inputs(self, start: int, stop: int) -> Floats:
        if "maps" in self.dataset:
            return self.dataset["maps"][start:stop]
        return log_band_powers(self.dataset["powers"][start:stop])

    def blocks(self, world: World, rows: range) -> list[tuple[int, int]]:
        """This rank's share of `rows`, in parts that are small enough for the network."""
        step = max(1, _BLOCK_BYTES // (12 * self.footprint.pixels))
        step = step if "maps" in self.dataset else 10_000
        return [(start, min(start + step, rows.stop)) for start in world.share(rows[::step])]

    def moments(self, world: World, model: Sphere, rows: range, samples: int) -> Moments:
        """On every rank, which share the work."""
        mine = self.blocks(world, rows)
        features = [model.eval().features(self.inputs(a, b), self.patches[a:b]) for a, b in mine]
        whole = [block for part in world.from_every_rank(features) for block in part]
        return model.moments(np.concatenate(whole), samples)

    def measured(self) -> Measured:
        """Of `data/bands` only."""
        powers, textures = self.dataset["powers"][:], self.dataset["textures"][:]
        return Measured(self.points, self.patches, powers, textures)

    def response(self, job: Job) -> Response:
        """Fitted to the training rows of `data/bands`."""
        job.run.require(job.templates)
        templates = load_templates(job.run.folder(job.templates))
        training = self.measured()[: self.splits["train"].stop]
        return fit_response(templates, self.footprint.band_edges, training)
