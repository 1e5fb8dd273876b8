"""`cmbhpc train emulator`."""

import time
from dataclasses import replace

import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.errors import InputError
from cmbhpc.runtime.seeds import stream
from cmbhpc.settings.schema import Settings
from cmbhpc.spectra import KINDS, Spectra
from cmbhpc.stages.job import Job
from cmbhpc.store.dataset import open_dataset
from cmbhpc.store.tensors import MODEL_FILE, save_tensors
from cmbhpc.training.emulator_fit import fewest_spectra, fit_emulator, measure_error

MOST_SPECTRA = 10_000  # more would add to the fit's time and memory, and nothing to its accuracy


def check_design(settings: Settings, rows: int) -> None:
    """Refuse CAMB rows from which no emulator can be fitted."""
    if settings.spectra.design == "one-at-a-time":
        raise InputError("the emulator needs a design that fills the box, not one-at-a-time")
    needed = int(np.ceil(fewest_spectra(len(settings.ranges)) / (1 - settings.emulator.held_out)))
    if rows < needed:
        raise InputError(
            f"an emulator of {len(settings.ranges)} parameters needs at least {needed} CAMB"
            f" spectra, not {rows}: raise spectra.rows"
        )


def camb_rows(job: Job, *, held_out: bool) -> tuple[Floats, Spectra, Floats]:
    """Points, spectra and theta_star: the last rows, which no fit sees, or the others."""
    dataset = open_dataset(job.run.folder(job.spectra))
    check_design(job.settings, len(dataset))
    split = len(dataset) - max(1, int(job.settings.emulator.held_out * len(dataset)))
    rows = slice(split, split + MOST_SPECTRA) if held_out else slice(min(split, MOST_SPECTRA))
    points = np.stack([dataset[name][rows] for name in job.box.names], axis=1)
    stacked = np.stack([dataset[kind][rows] for kind in KINDS], axis=1, dtype=float)
    return points, Spectra.from_stacked(dataset["ell"][:], stacked), dataset["theta_star"][rows]


def train_emulator(job: Job) -> None:
    if job.skips(job.emulator, MODEL_FILE):
        return
    check_design(job.settings, job.settings.spectra.rows)
    with job.producing(job.emulator) as folder:
        if not job.world.is_root:
            return
        started, chosen = time.monotonic(), job.settings.emulator
        emulator = fit_emulator(
            job.box,
            *camb_rows(job, held_out=False),
            lmax=chosen.lmax,
            tolerance=chosen.tolerance,
            max_terms=chosen.max_terms,
            rng=stream(job.settings.seed, "emulator"),
        )
        error = measure_error(emulator, *camb_rows(job, held_out=True)[:2])
        checksum = save_tensors(folder / MODEL_FILE, *replace(emulator, error=error).to_stored())
        job.finish(
            job.emulator,
            checksum,
            f"fitted in {time.monotonic() - started:.1f} s; on {error['spectra']} held-out CAMB"
            f" spectra, delta chi^2 for Planck-like noise at every ell from 30 has median"
            f" {error['delta_chi2_median']:.2g} and maximum {error['delta_chi2_max']:.2g};"
            f" below 30 the error is at most {error['low_ell_max']:.2g} of cosmic variance",
        )
