"""The magnetic modes beside CAMB, and a run's templates beside the direct total.

OMP_NUM_THREADS=1 python hpc/benchmarks/magnetic.py [RUN]
"""

import sys
import time
from pathlib import Path

import numpy as np

import cmbhpc
from cmbhpc.magnetism import MODES
from cmbhpc.training.template_fit import relative_error


def seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


rng = np.random.default_rng(2024)
print(f"first call, with imports: {seconds(lambda: cmbhpc.pmf_spectra(B1Mpc=5)):.2f} s")
rows = []
for ombh2, omch2 in rng.uniform((0.005, 0.05), (0.05, 0.5), (8, 2)):
    lensed = [seconds(cmbhpc.camb_spectra, {"H0": H0}, lmax=2508) for H0 in rng.uniform(60, 75, 5)]
    point = {"ombh2": ombh2, "omch2": omch2, "B1Mpc": 5}
    modes = [seconds(cmbhpc.pmf_spectra, **point, modes=mode) for mode in MODES]
    rows.append([np.median(lensed), *modes])
camb, *modes = np.median(rows, axis=0)
ratios = np.sum(rows, axis=1, where=[False] + [True] * 4) / np.array(rows)[:, 0]
print(f"one lensed CAMB call: {camb:.3f} s")
print(*(f"{mode}: {cost:.2f} s" for mode, cost in zip(MODES, modes, strict=True)), sep="\n")
print(f"all four, in CAMB calls: median {np.median(ratios):.0f}, at most {ratios.max():.0f}")

for run in map(Path, sys.argv[1:]):
    templates = cmbhpc.load(run / "models/templates")
    low, high = np.array(list(templates.box.values())).T
    points = [
        dict(zip(templates.box, p, strict=True)) for p in rng.uniform(low, high, (500, len(low)))
    ]
    cost = np.median([seconds(templates.spectra, point) for point in points])
    errors = [
        relative_error(
            templates.spectra(point).table(), cmbhpc.sky_spectra(point, lmax=templates.lmax).table()
        ).max()
        for point in points[:30]
    ]
    print(
        f"templates to ell = {templates.lmax}: {1e3 * cost:.2f} ms; largest error of a spectrum, at"
        f" {len(errors)} fresh points: median {np.median(errors):.2%}, at most {max(errors):.2%}"
    )
