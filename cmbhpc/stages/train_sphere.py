"""`cmbhpc train sphere`."""

from collections.abc import Callable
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
    mine = skies.blocks(training)[copies.rank :: copies.size]
    sums = input_sums(model, (skies.inputs(*block) for block in mine))
    normalise_inputs(model, np.sum(job.world.from_every_rank(sums), axis=0))

    def stored(start: int, stop: int) -> Floats:
        labels = skies.patches[start:stop], skies.points[start:stop]
        return training_table(model, skies.inputs(start, stop), *labels)

    def batches(read: Read, rows: range, purpose: str) -> Batches:
        place = {"replicas": copies, "seed": seed, "memory": 1e9 * chosen.memory}
        return Batches(read, rows, batch=chosen.batch, purpose=purpose, **place)  # type: ignore[arg-type]

    read, rows = stored, training
    if isinstance(model.body, HarmonicBody):
        table = _with_recoloured(job, skies, model, stored(0, training.stop))
        model.body.whitening.copy_(torch.tensor(job.world.on_root(lambda: whitening(model, table))))
        read, rows = lambda start, stop: table[start:stop], range(len(table))
    objective = SphereObjective(model, chosen, len(rows))
    data = batches(read, rows, "training"), batches(stored, validation, "validation")

    def fit(settings: Training, checkpoint: Path, label: str) -> Position:
        trainer = Trainer(objective.train(), settings, copies)
        if job.world.on_root(checkpoint.is_file):
            trainer.load(checkpoint)
            job.say(f"{label}: resuming in epoch {trainer.position.epoch + 1}")
        trainer.fit(*data, checkpoint, label)
        if job.world.is_root:
            trainer.save(checkpoint)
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


def _with_recoloured(job: Job, skies: Skies, model: Sphere, stored: Floats) -> Floats:
    """The further rows come in pieces that do not depend on the ranks, which share them out."""
    count, world = job.settings.sphere.recoloured, job.world
    if not count:
        return stored
    table = np.empty((len(stored) + count, stored.shape[1]), np.float32)
    table[: len(stored)], further = stored, table[len(stored) :]
    response = world.on_root(lambda: skies.response(job))
    recolouring = Recolouring(response, skies.measured()[: len(stored)])

    def piece(start: int) -> Floats:
        rng = stream(job.settings.seed, "recolour", start)
        points, patches, powers = recolouring.draw(min(PIECE_ROWS, count - start), rng)
        return training_table(model, log_band_powers(powers), patches, points)

    for first in range(0, count, PIECE_ROWS * world.size):
        mine = first + PIECE_ROWS * world.rank
        rows = np.vstack(world.from_every_rank(piece(mine) if mine < count else stored[:0]))
        further[first : first + len(rows)] = rows
    return table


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
