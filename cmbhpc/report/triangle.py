"""The triangle plot."""

import logging
from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
import numpy as np

from cmbhpc.errors import StoreError
from cmbhpc.parameters import CALIBRATION, PARAMETERS
from cmbhpc.store.files import atomically
from cmbhpc.store.run import CHAIN_NUMBERS

# Fill and dashes tell the contours apart in grey too.
STYLES = {
    "emulator": ("Emulator", "#4477aa", "-"),
    "cvae": ("CVAE", "#cc3311", "--"),
    "camb": ("CAMB", "#000000", ":"),
}


def draw_triangle(
    roots: Mapping[str, Path], target: Path, *, title: str, truth: Mapping[str, float] | None
) -> None:
    """68% and 95% contours of the GetDist chains at `roots`, as `target`.png and .pdf."""
    mpl.use("agg")
    from getdist import MCSamples, chains, plots

    chains.print_load_details = False
    samples = []
    for root in roots.values():
        # Not loadMCSamples, which caches chains as pickles.
        files = [
            file for end in CHAIN_NUMBERS for file in sorted(root.parent.glob(root.name + end))
        ]
        if not files:
            raise StoreError(
                f"{root}_1.txt is gone: `cmbhpc sample --theory {root.name}` restores it"
            )
        rows = np.vstack([np.loadtxt(file) for file in files])
        limits = [line.split() for line in root.with_suffix(".ranges").read_text().splitlines()]
        ranges = {name: (float(low), float(high)) for name, low, high in limits}
        labels = [_label(name) for name in ranges]
        samples.append(
            MCSamples(samples=rows[:, 2:], names=list(ranges), labels=labels, ranges=ranges)
        )
    legends, colours, lines = zip(*(STYLES[theory] for theory in roots), strict=True)
    names = [name for name in ranges if name != CALIBRATION]
    plotter = plots.get_subplot_plotter(subplot_size=max(1.5, 4 / len(names)))
    logging.disable(logging.WARNING)  # GetDist's notes on its choice of smoothing
    try:
        plotter.triangle_plot(
            samples,
            names,
            filled=[True] + [False] * (len(samples) - 1),
            legend_labels=list(legends),
            legend_loc="upper right",
            contour_colors=list(colours),
            contour_ls=list(lines),
            markers={name: truth[name] for name in names} if truth else None,
        )
    finally:
        logging.disable(logging.NOTSET)
    plotter.fig.suptitle(title + "; grey lines mark the truth" * bool(truth), y=1.02)
    for suffix in ("png", "pdf"):
        with atomically(target.with_suffix(f".{suffix}")) as partial:
            plotter.fig.savefig(partial, format=suffix, dpi=150, bbox_inches="tight")


def _label(name: str) -> str:
    parameter = PARAMETERS[name]
    return parameter.label + rf"\ [\mathrm{{{parameter.unit}}}]" * bool(parameter.unit)
