"""Where `predict` begins to refuse spoiled skies, and how far those that pass are pulled.

python hpc/benchmarks/refusals.py RUN
"""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import cmbhpc
from cmbhpc.settings.layers import load_settings

SKIES = 40
run = Path(sys.argv[1])
maps = load_settings(run / "config.toml").maps
predictor, templates = (cmbhpc.load(run / "models" / n) for n in ("calibration", "templates"))
truth = {"ombh2": 0.0224, "omch2": 0.12, "As": 2.1e-9, "B1Mpc": 0.0, "beta": 17.0}
usual = {"beam": maps.beam, "noise": maps.noise, "pixel_window": maps.pixel_window}
changes = [{}, *({"noise": factor * maps.noise} for factor in (1.02, 1.05, 1.1, 1.2))]
changes += [{"beam": factor * maps.beam} for factor in (1.02, 1.05, 1.1, 1.2)]
for change in changes:
    found = []
    for seed in range(SKIES):
        sky = cmbhpc.simulate_sky(
            templates.spectra(truth), nside=maps.nside, seed=seed, **usual | change
        )
        with suppress(cmbhpc.UnfamiliarMap):
            found.append(predictor.predict(sky))
    names = ("ombh2", "omch2", "As")
    pulls = [[(each.mean[n] - truth[n]) / each.std[n] for n in names] for each in found]
    print(
        f"{change}: {SKIES - len(found)} of {SKIES} refused; of the rest,"
        f" {sum(each.detected for each in found)} detect a field, and the mean pulls are"
        f" {np.round(np.mean(pulls, axis=0), 1) if found else '-'}"
    )
