"""`cmbhpc train cvae`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.experiments.gaussian import Experiment
from cmbhpc.models.cvae import Cvae
from cmbhpc.runtime.ddp import Replicas, replicas
from cmbhpc.runtime.seeds import stream
from cmbhpc.runtime.world import World
from cmbhpc.settings.schema import Cvae as CvaeSettings
from cmbhpc.spectra import KINDS
from cmbhpc.stages.generate_spectra import generate_binned
from cmbhpc.stages.job import Job
from cmbhpc.store.dataset import open_dataset
from cmbhpc.store.files import write_json
from cmbhpc.store.tensors import MODEL_FILE, save_tensors
from cmbhpc.training.batches import Batches
from cmbhpc.training.cvae_objective import CvaeObjective, measure_error, new_cvae, training_table
from cmbhpc.training.loop import Trainer

CHECKPOINT = "checkpoint.safetensors"
EXAMPLE_ROWS = 20_000
VALIDATION_BATCH = 4096


def train_cvae(job: Job) -> None:
    with replicas(job.world, job.settings.cvae.device) as copies:
        if job.skips(job.cvae, MODEL_FILE):
            return
        ensure_emulated_rows(job)
        with job.producing(job.cvae) as folder:
            if not job.skips(job.cvae, MODEL_FILE):  # unless restored from superseded/
                made = fit_cvae(job, job.settings.cvae, job.experiment, copies, folder)
                if made:
                    job.finish(job.cvae, *made)
                    (folder / CHECKPOINT).unlink(missing_ok=True)


def ensure_emulated_rows(job: Job) -> None:
    if job.settings.binned.source == "emulator" and not job.is_done(job.binned):
        job.world.on_root(lambda: generate_binned(replace(job, world=World())))


def fit_cvae(
    job: Job,
    chosen: CvaeSettings,
    experiment: Experiment,
    copies: Replicas,
    folder: Path,
    most_rows: int | None = None,
) -> tuple[str, str] | None:
    """Train or resume, and store the model. Rank 0 gets its checksum and a summary."""
    seed, dataset = job.settings.seed, open_dataset(job.run.folder(job.binned))
    end = min(len(dataset), most_rows or len(dataset))
    split = end - max(1, int(chosen.validation * end))

    def read(start: int, stop: int) -> tuple[Floats, Floats]:
        points = np.stack([dataset[name][start:stop] for name in job.box.names], axis=1)
        return points, np.hstack([dataset[kind][start:stop] for kind in KINDS], dtype=float)

    def untrained() -> Cvae:
        return new_cvae(
            chosen, job.box, experiment, read(0, min(split, EXAMPLE_ROWS))[1], seed=seed
        )

    def batches(purpose: str, rows: range, batch: int) -> Batches:
        def table(start: int, stop: int) -> Floats:
            return training_table(model, *read(start, stop))

        return Batches(table, rows, batch=batch, replicas=copies, seed=seed, purpose=purpose)

    model = job.world.on_root(untrained)
    trainer = Trainer(CvaeObjective(model, chosen), chosen, copies)
    trainer.resume(folder / CHECKPOINT, "cvae")  # before the rows, which take the model's axes
    trainer.fit(
        batches("training", range(split), chosen.batch),
        batches("validation", range(split, end), VALIDATION_BATCH),
        folder / CHECKPOINT,
        "cvae",
    )
    if not job.world.is_root:
        return None
    unseen = read(split, min(end, split + EXAMPLE_ROWS))
    error = measure_error(model.eval(), experiment, *unseen, rng=stream(seed, "cvae error"))
    model.error, position = error, trainer.position
    write_json(folder / "history.json", {"seconds": position.seconds, "losses": position.losses})
    checksum = save_tensors(folder / MODEL_FILE, *model.to_stored())
    medians = ", ".join(f"{figures['median']:.3g} {path}" for path, figures in error.items())
    summary = (
        f"{position.epoch} epochs in {position.seconds:.0f} s on {copies.size} x"
        f" {copies.device.type}; median delta chi^2 on validation rows: {medians}"
    )
    return checksum, summary
