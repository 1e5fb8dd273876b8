"""How much `accuracy=2` changes each magnetic mode: the largest relative error in three ranges.

python hpc/benchmarks/modes_convergence.py
"""

import cmbhpc
from cmbhpc.training.template_fit import relative_error

RANGES = {"2-29": slice(0, 28), "30-1500": slice(28, 1499), "1501-3071": slice(1499, None)}

for nB in (-2.9, -1.55):
    default, finer = (cmbhpc.pmf_spectra(B1Mpc=5, nB=nB, accuracy=each) for each in (1, 2))
    for mode, spectra in default.items():
        error = relative_error(spectra.table(), finer[mode].table())
        print(nB, mode, *(f"{name}: {error[:, part].max():.1%}" for name, part in RANGES.items()))
