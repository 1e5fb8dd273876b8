"""Time CKA and HSIC at the paper's size: python hpc/benchmarks/dependence.py RUN

The latents are those of 10,000 emulated noisy spectra. Parameters that the box lacks are uniform.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np

import cmbhpc
from cmbhpc.analysis.dependence import dependence

ROWS, PARAMETERS, PERMUTATIONS = 10_000, 13, 1000

cvae, rng = cmbhpc.load(Path(sys.argv[1], "models/cvae")), np.random.default_rng(0)
unit = rng.random((ROWS, PARAMETERS))
clean = cvae.band_powers(cvae.domain.named(cvae.domain.scale(unit[:, : len(cvae.box)])))
noise = rng.standard_normal((ROWS, len(cvae.restore))) @ cvae.restore.numpy()
latents = cvae.encode(clean + noise)[0]
started = time.perf_counter()
found = dependence(unit, latents, permutations=PERMUTATIONS, rng=rng)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(f"{found['p_value'].size} tests in {time.perf_counter() - started:.1f} s, peak {peak:.2f} GB")
