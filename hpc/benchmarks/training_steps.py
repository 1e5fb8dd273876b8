"""Milliseconds a training step, on made-up rows of each profile's size. Run alone or by torchrun.

python hpc/benchmarks/training_steps.py cluster:cvae paper:sphere:precision=bfloat16
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

from cmbhpc.box import Box
from cmbhpc.experiments.binning import planck_binning
from cmbhpc.experiments.gaussian import Experiment
from cmbhpc.runtime.ddp import TorchWorld, replicas
from cmbhpc.runtime.world import World, under_torchrun
from cmbhpc.settings.base import fixed_of, ranges_of
from cmbhpc.settings.layers import load_settings
from cmbhpc.sky.footprint import Footprint
from cmbhpc.training import cvae_objective, sphere_objective
from cmbhpc.training.batches import Batches
from cmbhpc.training.loop import Trainer

SECONDS = 2.0


def profile(name, assignments=()):
    file = Path(__file__).parents[1] / "profiles" / f"{name}.toml"
    return load_settings(None if name == "quick" else file, assignments)


def cvae(settings, rng):
    box, binning, rows = Box(settings.ranges, {}), planck_binning(), settings.cvae.batch
    noise = Experiment("made up", binning, np.zeros(binning.size), np.eye(binning.size))
    points, powers = box.scale(rng.random((rows, 6))), rng.normal(size=(rows, binning.size))
    model = cvae_objective.new_cvae(settings.cvae, box, noise, powers, seed=0)
    table = cvae_objective.training_table(model, points, powers)
    return cvae_objective.CvaeObjective(model, settings.cvae), table


def sphere(settings, rng):
    maps, rows = settings.maps, settings.sphere.batch
    box = Box(ranges_of(maps.parameters), fixed_of(maps.parameters))
    footprint = Footprint(maps.nside, maps.band_limit, maps.patches > 0)
    model = sphere_objective.new_sphere(settings.sphere, box, footprint, seed=0)
    inputs = rng.standard_normal((rows, *model.input_shape), np.float32)
    points = box.scale(rng.random((rows, len(box.names))))
    table = sphere_objective.training_table(model, inputs, np.zeros(rows, int), points)
    return sphere_objective.SphereObjective(model, settings.sphere, rows), table


def step_seconds(case, copies):
    name, network, *changes = case.split(":")
    settings = profile(name, [f"{network}.{change}" for change in changes])
    objective, table = {"cvae": cvae, "sphere": sphere}[network](settings, np.random.default_rng(0))
    trainer, rows = Trainer(objective, getattr(settings, network), copies), range(len(table))
    place = {"replicas": copies, "seed": 0, "purpose": "timing"}
    batch = next(Batches(lambda a, b: table[a:b], rows, batch=len(rows), **place).epoch(0))

    def timed(steps):
        started = time.perf_counter()
        for _ in range(steps):
            trainer.train_step(batch, 1e-5)
        copies.wait()
        return float(copies.from_root(copies.numbers(time.perf_counter() - started))) / steps

    timed(2)  # compiles kernels, and lets DDP order its buckets
    return timed(max(2, round(SECONDS / timed(1))))


if __name__ == "__main__":
    world = TorchWorld() if under_torchrun() else World()
    with replicas(world, "auto") as copies:
        found = {case: 1e3 * step_seconds(case, copies) for case in sys.argv[1:]}
    if world.is_root:
        print(json.dumps(found))
