"""A run's surrogates against fresh CAMB spectra, and its chains against its CAMB chain.

    python hpc/benchmarks/accuracy.py RUN FRESH PLIK_LITE

FRESH is a run folder with CAMB spectra of another seed.
"""

import json
import sys
from pathlib import Path

import numpy as np

import cmbhpc
from cmbhpc.settings.layers import load_settings
from cmbhpc.spectra import KINDS, knox_variance
from cmbhpc.training.cvae_objective import measure_error

run, fresh, plik_folder = map(Path, sys.argv[1:])
emulator, rows = cmbhpc.load(run / "models/emulator"), cmbhpc.open_dataset(fresh / "data/spectra")
named = {name: rows[name][:] for name in emulator.box}
truth = cmbhpc.Spectra(rows["ell"], *(rows[kind][:] for kind in KINDS))
found, plik = emulator.spectra(named), cmbhpc.load_experiment(plik_folder)
print(f"{len(rows)} CAMB spectra")
print("emulator, plik-lite:", plik.error_figures(plik.binning(found), plik.binning(truth)))
low = truth.stacked()[..., :28]
pulls = np.abs(found.stacked()[..., :28] - low) / np.sqrt(knox_variance(found.ell[:28], low))
print("emulator below ell = 30, over cosmic variance: median, 99th percentile and maximum")
print(np.percentile(pulls.max(axis=(1, 2)), [50, 99, 100]))

experiment = cmbhpc.load_experiment(load_settings(run / "config.toml").data.planck)
points, clean = np.column_stack(list(named.values())), experiment.binning(truth)
cvae, rng = cmbhpc.load(run / "models/cvae"), np.random.default_rng(0)
print(f"CVAE, {clean.shape[1]} bins:", measure_error(cvae, experiment, points, clean, rng=rng))

results = {
    theory: json.loads((run / f"results/{theory}.json").read_text())["parameters"]
    for theory in ("camb", "emulator", "cvae")
}
if reference := results.pop("camb"):
    for theory, parameters in results.items():
        pairs = [(parameters[name], reference[name]) for name in reference]
        shift = max(abs(a["mean"] - b["mean"]) / b["std"] for a, b in pairs)
        width = max(abs(a["std"] / b["std"] - 1) for a, b in pairs)
        print(
            f"{theory} against the CAMB chain: means within {shift:.3f} sigma, widths {width:.1%}"
        )
