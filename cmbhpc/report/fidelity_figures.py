"""Figures of rebuilt spectra, from the results of `cmbhpc analyse`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cmbhpc.report.figures import COLOURS, DASHES, MARKERS, label, panels, wrapped_panels
from cmbhpc.report.tables import Result
from cmbhpc.spectra import KINDS

_ELL = r"Multipole $\ell$"


def shade_box(panel: Any, grid: Result, name: str) -> None:
    """Mark where the CVAE was trained, and name the axis."""
    panel.axvspan(
        *grid["box"], facecolor="0.9", edgecolor="0.6", lw=0.6, zorder=0, label="Training box"
    )
    panel.set_xlabel(f"${label(name)}$")
    panel.locator_params("x", nbins=4)


def model_name(model: Result) -> str:
    return f"{model['kind'].upper()}, L = {model['latent']}" + " (the run's)" * bool(model["main"])


def similarity_figure(result: Result) -> Figure:
    grids = result["grids"]
    figure, axes = wrapped_panels(len(grids), 5, height=2.2, sharey=True)
    sizes = sorted({model["latent"] for model in result["models"] if not model["main"]})
    for number, (panel, (name, grid)) in enumerate(zip(axes, grids.items(), strict=True)):
        shade_box(panel, grid, name)
        for model in result["models"]:
            style: dict[str, Any] = {"color": "k", "lw": 1.8}
            if not model["main"]:
                index = sizes.index(model["latent"])
                style = {
                    "color": COLOURS[index % 6],
                    "marker": MARKERS[index % 13],
                    "ms": 3,
                    "lw": 0.8,
                }
                style |= {"ls": "--", "mfc": "w"} if model["kind"] == "vae" else {}
            mismatch = 1 - np.mean(model["grids"][name]["similarity"], axis=1)
            panel.semilogy(grid["values"], mismatch, label=model_name(model), **style)
        panel.minorticks_off()
        if number % 5 == 0:
            panel.set_ylabel(r"$1 - \mathcal{M}$")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure


def reconstruction_figure(result: Result, cases: Sequence[Mapping[str, Any]]) -> Figure:
    """For each case and spectrum: what went in and what came out, and their difference."""
    figure, grid = panels(max(len(cases), 1), 6, height=1.5, sharex=True, height_ratios=[3, 2] * 3)
    for column, case in zip(grid.T, cases, strict=True):
        column[0].set_title(case["name"], fontsize="medium", parse_math=False)
        column[-1].set_xlabel(_ELL)
        for kind, (above, below) in zip(KINDS, column.reshape(3, 2), strict=True):
            ell, noise = result["ell"][kind], np.array(result["error"][kind])
            given, rebuilt, error = (
                np.array(case[key][kind]) for key in ("given", "rebuilt", "error")
            )
            above.plot(ell, given, ".", ms=2.5, color="k", label="Input")
            above.plot(ell, rebuilt, lw=0.9, color=COLOURS[1], label="Rebuilt")
            below.axhspan(-3, 3, color="0.85", lw=0, label=r"Noise, $3\sigma$")
            style = {"fmt": ".", "ms": 1.5, "lw": 0.6, "color": COLOURS[0]}
            below.errorbar(
                ell,
                (rebuilt - given) / noise,
                3 * error / noise,
                label=r"Difference, $3\sigma$",
                **style,
            )
            if case is cases[0]:
                above.set_ylabel(rf"$D_\ell^{{{kind.upper()}}}$ [$\mu$K$^2$]")
                below.set_ylabel(r"$\Delta D_\ell / \sigma_\ell$")
    handles = [h for panel in grid[:2, 0] for h in panel.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside upper center", ncols=min(4, 2 * len(cases)))
    return figure


def traversal_figure(result: Result) -> Figure:
    steps = result["steps"]
    figure, grid = panels(3, len(result["changes"]["tt"]), height=1.45, sharex=True)
    for column, kind in zip(grid.T, KINDS, strict=True):
        column[0].set_title(rf"$\Delta D_\ell^{{{kind.upper()}}}$ [$\mu$K$^2$]", fontsize="medium")
        column[-1].set_xlabel(_ELL)
        for panel, changes in zip(column, result["changes"][kind], strict=True):
            for step, change in zip(steps, changes, strict=True):
                if step:
                    style = {
                        "color": COLOURS[step > 0],
                        "ls": DASHES[step < 0],
                        "lw": 0.45 * abs(step),
                    }
                    panel.plot(result["ell"][kind], change, label=rf"${step:+g}\sigma$", **style)
    for number, panel in enumerate(grid[:, 0], start=1):
        panel.set_ylabel(f"Latent $z_{{{number}}}$")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    return figure


def recovery_figure(result: Result) -> Figure:
    figure, axes = wrapped_panels(len(result["grids"]), 3)
    for panel, (name, grid) in zip(axes, result["grids"].items(), strict=True):
        values, points = np.array(grid["values"]), grid["points"]
        levels = np.array([point["percentiles"] or [np.nan] * 5 for point in points])
        shade_box(panel, grid, name)
        panel.axhline(0, color="k", lw=0.7, ls="--")
        offsets, outside = levels - values[:, None], ~np.array(grid["inside"])
        outside |= np.array([point["outside"] > 0.05 for point in points])
        panel.vlines(values, offsets[:, 0], offsets[:, 4], COLOURS[0], lw=0.8, label="95%")
        panel.vlines(values, offsets[:, 1], offsets[:, 3], COLOURS[0], lw=2.5, label="68%")
        panel.plot(values[~outside], offsets[~outside, 2], "ko", ms=4, label="Median")
        panel.plot(
            values[outside],
            offsets[outside, 2],
            "ko",
            ms=4,
            mfc="w",
            label="Median, over 5% beyond the box",
        )
        failed = values[np.isnan(levels[:, 2])]
        panel.plot(failed, 0 * failed, "x", color=COLOURS[1], label="Not converged")
        panel.set(xlabel=f"True ${label(name)}$", ylabel=rf"$\Delta\, {label(name)}$")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
