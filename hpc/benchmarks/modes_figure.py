"""The figure of docs/magnetic.md: the modes against a table of MagCAMB's.

python hpc/benchmarks/modes_figure.py MAGCAMB_TABLE docs/modes.png
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import cmbhpc

table, target = map(Path, sys.argv[1:])
settings, columns = (line.split()[1:] for line in table.read_text().splitlines()[:2])
reference = dict(zip(columns, np.loadtxt(table).T, strict=True))
cosmology = {key: float(value) for key, value in (word.split("=") for word in settings)}
modes = cmbhpc.pmf_spectra(**cosmology, normalisation="magcamb")
primary = cmbhpc.sky_spectra(cosmology, modes="prim")
ell = reference["ell"].astype(int)
marked = np.unique(np.searchsorted(ell, np.geomspace(2, ell[-1] - 1, 30)))

figure, axes = plt.subplots(
    2, 3, figsize=(12, 6), sharex=True, height_ratios=(3, 1), layout="constrained"
)
for kind, (top, bottom) in zip(("tt", "ee", "bb"), axes.T, strict=True):
    top.loglog(primary.ell, getattr(primary, kind), color="0.7", label="primary, lensed")
    for number, (mode, spectra) in enumerate(modes.items()):
        ours, theirs = getattr(spectra, kind), reference[f"{mode}_{kind}"]
        style = {"color": f"C{number}", "linestyle": ("-", "--", "-.", ":")[number]}
        if theirs.any():
            top.loglog(spectra.ell, ours, label=mode.replace("_", " "), **style)
            top.plot(ell[marked], theirs[marked], "o", color=style["color"], markersize=3)
            bottom.plot(ell, 100 * (ours[ell - 2] / theirs - 1), **style)
    top.set(title=kind.upper(), ylim=(1e-3, 1e4) if kind == "tt" else (1e-7, 1e2))
    bottom.set(xlabel=r"$\ell$", ylim=(-6, 6))
axes[0, 0].set_ylabel(r"$D_\ell$ [$\mu$K$^2$]")
axes[1, 0].set_ylabel("difference [%]")
figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
figure.suptitle(f"Lines: cmbhpc. Dots: MagCAMB. {', '.join(settings)}")
figure.savefig(target, dpi=100)
