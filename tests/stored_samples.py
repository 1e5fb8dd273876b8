"""Small files of each stored format, and what this version reads from them.

When a format changes, keep the old archives, and add one from a small finished run:

    python tests/stored_samples.py RUN tests/samples/NAME.tar.xz
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch
from ddp_steps import made_up

import cmbhpc
from cmbhpc.inference.sampler import Chain
from cmbhpc.report.tables import verdict
from cmbhpc.runtime.ddp import Replicas
from cmbhpc.store.tensors import load_tensors, save_tensors

KEPT = (
    "config.toml",
    "data/*/stage.json",
    "data/modes/**/*.*",
    "models/*/stage.json",
    "models/*/model.safetensors",
    "chains/state/camb/*",
    "results/emulator.json",
)
MOST_VALUES = 997  # a longer array repeats its first ones, so that the archive is small


def middle(model):
    return {name: (low + high) / 2 for name, (low, high) in model.box.items()}


def take_steps(trainer, batches, steps):
    for _, batch in zip(range(steps), batches.epoch(0, trainer.position.step), strict=False):
        trainer.train_step(batch, 1e-3)
        trainer.position.step += 1


def readings(run):
    """Numbers that depend on every part of the files."""
    names = ("emulator", "cvae", "templates", "sphere", "calibration")
    emulator, cvae, templates, sphere, predictor = (cmbhpc.load(run / "models" / n) for n in names)
    dataset, chain = cmbhpc.open_dataset(run / "data/modes"), run / "chains/state/camb"
    sky = np.sin(np.arange(36.0 * sphere.nside**2) ** 2).reshape(3, -1).astype(np.float32)
    moments = sphere.moments(predictor.read(sky, -1)[1], 4)
    trainer, batches = made_up(Replicas(torch.device("cpu")))
    trainer.load(run / "checkpoint.safetensors")
    take_steps(trainer, batches, 5)
    with h5py.File(run / "data/modes/data.h5") as file:
        virtual = file["tables"][0, :, 0, 20]
    found = {
        "dataset": [*dataset["tables"][0, :, 0, 20], dataset["ell"][20]],
        "virtual file": virtual,
        "emulator": emulator.spectra(middle(emulator)).tt[::200],
        "cvae": cvae.reconstruct(cvae.band_powers(middle(cvae)))[:80:8],
        "templates": templates.spectra(middle(templates)).tt[::5],
        "sphere": [*moments.mean[0], *moments.std[0]],
        "predictor": predictor.intervals(predictor.calibrated(moments)),
        "checkpoint": [trainer.evaluate(batches), trainer.position.step],
        "chain": Chain.load(chain / "chain.safetensors").samples[-1, 0],
        "result": ["NO RESULT" in verdict(json.loads((run / "results/emulator.json").read_text()))],
    }
    return {name: np.ravel(values).astype(float).tolist() for name, values in found.items()}


def shrink(path):
    arrays, facts = load_tensors(path)
    repeating = {n: np.resize(a.ravel()[:MOST_VALUES], a.shape) for n, a in arrays.items()}
    save_tensors(path, arrays | {n: a for n, a in repeating.items() if a.size > 4000}, facts)


def make_archive(run, archive):
    with tempfile.TemporaryDirectory() as name:
        sample = Path(name)
        for path in (path for pattern in KEPT for path in run.glob(pattern)):
            (sample / path.relative_to(run)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, sample / path.relative_to(run))
        for path in sample.glob("models/*/model.safetensors"):
            shrink(path)
        trainer, batches = made_up(Replicas(torch.device("cpu")))
        take_steps(trainer, batches, 45)  # past the first refresh of SOAP's bases
        trainer.save(sample / "checkpoint.safetensors")
        (sample / "readings.json").write_text(json.dumps(readings(sample), allow_nan=False))
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(sample, ".")


if __name__ == "__main__":
    make_archive(*map(Path, sys.argv[1:]))
