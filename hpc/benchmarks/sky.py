"""One IQU sky, beside healpy's synfast and reorder.

OMP_NUM_THREADS=1 python hpc/benchmarks/sky.py [NSIDE...]
"""

import resource
import sys
import time

import healpy as hp
import numpy as np

import cmbhpc
from cmbhpc.sky.pixels import choose_patches
from cmbhpc.spectra import dl_over_cl


def median_seconds(function, repeats):
    times = []
    for seed in range(repeats):
        started = time.perf_counter()
        function(seed)
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def compare(nside):
    spectra = cmbhpc.sky_spectra({}, modes="prim", lmax=3 * nside - 1)
    c_ell = np.pad(spectra.table()[[0, 2, 3, 1]] / dl_over_cl(spectra.ell), ((0, 0), (2, 0)))

    def ours(seed, count=0):
        patches = choose_patches(count, np.random.default_rng(seed)).tolist() if count else None
        return cmbhpc.simulate_sky(spectra, nside=nside, seed=seed, patches=patches)

    repeats = 3 if nside >= 512 else 15
    times = {"whole sky": median_seconds(ours, repeats)}
    for count in (8, 1):
        times[f"{count} of 48 patches"] = median_seconds(lambda s, n=count: ours(s, n), 3 * repeats)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    peer = median_seconds(
        lambda _: hp.reorder(hp.synfast(c_ell, nside, new=True), r2n=True), repeats
    )
    print(f"nside {nside}: healpy {peer:.3g} s; peak memory before healpy ran: {memory:.2f} GB")
    for name, cost in times.items():
        print(f"  {name}: {cost:.3g} s, {peer / cost:.1f} times as fast")


for word in sys.argv[1:] or ["64", "256", "1024"]:
    compare(int(word))
