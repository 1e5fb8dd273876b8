"""`cmbhpc train sphere`."""

import math
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from cmbhpc.analysis.calibration import variance_scaling
from cmbhpc.analysis.scores import r_squared
from cmbhpc.arrays import Floats
from cmbhpc.models.sphere import HarmonicBody, Sphere, log_band_powers
from cmbhpc.runtime.ddp import Replicas, replicas
from cmbhpc.runtime.seeds import stream
from cmbhpc.settings.base import Training
from cmbhpc.stages.job import Job
from cmbhpc.stages.sphere_checks import check_sphere
from cmbhpc.stages.sphere_inputs import Skies, ensure_bands
from cmbhpc.store.files import write_json
from cmbhpc.store.tensors import MODEL_FILE, save_tensors
from cmbhpc.training.batches import Batches
from cmbhpc.training.loop import Position, Trainer
from cmbhpc.training.recolouring import Recolouring
from cmbhpc.training.sphere_objective import (
    SphereObjective,
    input_sums,
    new_sphere,
    normalise_inputs,
    training_table,
    whitening,
)

CHECKPOINTS = ("checkpoint.safetensors", "fine-tuning.safetensors")
FINE_TUNING_RATE = 0.1  # of the learning rate
PIECE_ROWS = 20_000
WHITENING_ROWS = 50_000

Read = Callable[[int, int], Floats]


def train_sphere(job: Job) -> None:
    check_sphere(job)
    with replicas(job.world, job.settings.sphere.device) as copies:
        if job.skips(job.sphere, MODEL_FILE):
            return
        if job.bands in job.sphere.needs:
            ensure_bands(job)
        with job.producing(job.sphere) as folder:
            if not job.skips(job.sphere, MODEL_FILE):  # unless restored from superseded/
                _train(job, copies, folder)


def _train(job: Job, copies: Replicas, folder: Path) -> None:
    chosen, seed, skies = job.settings.sphere, job.settings.seed, Skies.of(job, job.sphere.needs[0])
    model = new_sphere(chosen, job.sky_box, skies.footprint, seed=seed)
    training, validation = skies.splits["train"], skies.splits["validation"]
    truth = skies.points[validation][:, model.columns]
    mine = skies.blocks(job.world, training)
    sums = input_sums(model, (skies.inputs(*block) for block in mine))
    normalise_inputs(model, np.sum(job.world.from_every_rank(sums), axis=0))

    def stored(start: int, stop: int) -> Floats:
        labels = skies.patches[start:stop], skies.points[start:stop]
        return training_table(model, skies.inputs(start, stop), *labels)

    def batches(read: Read, rows: range, purpose: str) -> Batches:
        memory = 1e9 * chosen.memory if model.reads_pixels else math.inf
        place = {"replicas": copies, "seed": seed, "memory": memory}
        return Batches(read, rows, batch=chosen.batch, purpose=purpose, **place)  # type: ignore[arg-type]

    read: Read = stored
    rows = training
    if isinstance(model.body, HarmonicBody):
        read = _with_recoloured(job, skies, model, stored)
        rows = range(training.stop + chosen.recoloured)
        matrix = job.world.on_root(lambda: whitening(model, read(0, len(rows[:WHITENING_ROWS]))))
        model.body.whitening.copy_(torch.tensor(matrix))
    objective = SphereObjective(model, chosen, len(rows))
    data = batches(read, rows, "training"), batches(stored, validation, "validation")

    def fit(settings: Training, checkpoint: Path, label: str) -> Position:
        trainer = Trainer(objective.train(), settings, copies)
        trainer.resume(checkpoint, label)
        trainer.fit(*data, checkpoint, label)
        return trainer.position

    samples = job.settings.calibration.weight_samples
    positions = [fit(chosen, folder / CHECKPOINTS[0], "sphere")]
    found = skies.moments(job.world, model, validation, samples)
    if chosen.fine_tune_epochs:
        model.head.calibration.copy_(torch.tensor(variance_scaling(found.mean, found.std, truth)))
        rate = FINE_TUNING_RATE * chosen.learning_rate
        gentle = chosen.model_copy(
            update={"epochs": chosen.fine_tune_epochs, "learning_rate": rate}
        )
        positions.append(fit(gentle, folder / CHECKPOINTS[1], "fine-tuning"))
        found = skies.moments(job.world, model, validation, samples)
    if job.world.is_root:
        scores = r_squared(found.mean, truth).tolist()
        model.error = dict(zip(model.architecture.targets, scores, strict=True))
        _store(job, model, positions, f"{copies.size} x {copies.device.type}")


def _with_recoloured(job: Job, skies: Skies, model: Sphere, stored: Read) -> Read:
    """The stored training rows, and then further ones, which a rank makes when it reads them."""
    count, first = job.settings.sphere.recoloured, skies.splits["train"].stop
    if not count:
        return stored
    recolouring = job.world.on_root(
        lambda: Recolouring(skies.response(job), skies.measured()[:first])
    )

    @lru_cache(1)
    def piece(offset: int) -> Floats:
        rng = stream(job.settings.seed, "recolour", offset)
        points, patches, powers = recolouring.draw(min(PIECE_ROWS, count - offset), rng)
        return training_table(model, log_band_powers(powers), patches, points)

    def read(start: int, stop: int) -> Floats:
        parts = [stored(start, min(stop, first))] if start < first else []
        low, high = max(start - first, 0), stop - first
        for offset in range(low - low % PIECE_ROWS, high, PIECE_ROWS):
            parts.append(piece(offset)[max(low - offset, 0) : high - offset])
        return np.vstack(parts)

    return read


def _store(job: Job, model: Sphere, positions: list[Position], ranks: str) -> None:
    folder, seconds = job.run.folder(job.sphere), sum(position.seconds for position in positions)
    losses = [loss for position in positions for loss in position.losses]
    write_json(folder / "history.json", {"seconds": seconds, "losses": losses})
    checksum = save_tensors(folder / MODEL_FILE, *model.to_stored())
    scores = ", ".join(f"{name} {score:.4f}" for name, score in model.error.items())
    summary = f"{len(losses)} epochs in {seconds:.0f} s on {ranks}; validation R^2: {scores}"
    job.finish(job.sphere, checksum, summary)
    for name in CHECKPOINTS:
        (folder / name).unlink(missing_ok=True)
