"""The figures of the map pipeline."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cmbhpc.analysis.scores import LEVELS
from cmbhpc.arrays import Floats
from cmbhpc.report.figures import label, panels, save_figure
from cmbhpc.report.sphere_tables import SCALES
from cmbhpc.report.triangle import read_chain

# Dashes tell the curves apart in grey too.
METHOD_STYLES = {
    "uncalibrated": ("Uncalibrated", "#cc3311", ":"),
    "variance_scaling": ("VarianceScaling", "#228833", "--"),
    "gp_normal": ("GPNormal", "#4477aa", "-"),
}
_SHOWN_ROWS = 400


def _label(name: str) -> str:
    return f"${'10^9 ' * (name in SCALES)}{label(name)}$"


def draw_recovery(
    target: Path, result: Mapping[str, Any], predictions: Mapping[str, Floats]
) -> None:
    """Predicted against true, with calibrated errors."""
    names, step = result["targets"], max(1, len(predictions["mean"]) // _SHOWN_ROWS)
    figure, (axes,) = panels(len(names))
    for index, (name, panel) in enumerate(zip(names, axes, strict=True)):
        scale = SCALES.get(name, 1.0)
        truth, mean = (scale * predictions[key][::step, index] for key in ("truth", "mean"))
        std = scale * np.sqrt(predictions["covariance"][::step, index, index])
        panel.errorbar(truth, mean, std, fmt=".", ms=2, color="#4477aa", ecolor="0.8", lw=0.5)
        panel.axline((truth.mean(), truth.mean()), slope=1, color="k", lw=0.7, ls="--", zorder=5)
        panel.set(xlabel=f"True {_label(name)}", ylabel=f"Predicted {_label(name)}")
        panel.set_title(f"$R^2$ = {result['sets']['unseen']['r2'][index]:.4f}", fontsize="medium")
    save_figure(figure, target)


def draw_reliability(target: Path, result: Mapping[str, Any]) -> None:
    """How often the truth lies below each predicted quantile, and joint coverage."""
    names, unseen = result["targets"], result["sets"]["unseen"]
    figure, (axes,) = panels(len(names) + 1)
    for method, (legend, colour, dashes) in METHOD_STYLES.items():
        curves = [*unseen[method]["reliability"], unseen[method]["tarp"]]
        for panel, curve in zip(axes, curves, strict=True):
            panel.plot(LEVELS, curve, dashes, color=colour, label=legend)
    for panel, title in zip(axes, [*map(_label, names), "All together (TARP)"], strict=True):
        panel.plot([0, 1], [0, 1], color="0.6", lw=0.6, zorder=0)
        panel.set(xlabel="Expected quantile", aspect="equal", title=title)
    axes[-1].set_xlabel("Credibility")
    axes[0].set_ylabel("Observed frequency")
    axes[0].legend(fontsize="small", frameon=False)
    save_figure(figure, target)


def draw_exact(
    target: Path,
    chains: Path,
    lmax: int,
    names: Sequence[str],
    skies: Sequence[tuple[Mapping[str, Any], Mapping[str, Floats]]],
) -> None:
    """For each sky: the exact posterior, the network's Gaussian, and Fisher's about the truth."""
    figure, grid = panels(len(names), len(skies))
    for axes, (sky, network) in zip(grid, skies, strict=True):
        samples, ranges = read_chain(chains / sky["name"], "cmbhpc exact")
        for index, (name, panel) in enumerate(zip(names, axes, strict=True)):
            scale, truth = SCALES.get(name, 1.0), sky["truth"][name]
            values = scale * samples[:, list(ranges).index(name)]
            panel.hist(values, 40, density=True, color="0.8", label=rf"Exact, $\ell \leq {lmax}$")
            for legend, centre, key, style in (
                ("Network", network["mean"][index], "covariance", "-"),
                ("Fisher limit of the whole map", truth, "fisher", "--"),
            ):
                std = network[key][index, index] ** 0.5
                low, high = ranges[name]
                x = np.linspace(max(low, centre - 4 * std), min(high, centre + 4 * std), 200)
                density = np.exp(-(((x - centre) / std) ** 2) / 2) / (2 * np.pi) ** 0.5 / std
                panel.plot(scale * x, density / scale, style, label=legend)
            panel.axvline(scale * truth, color="k", lw=0.7, ls=":", label="Truth")
            panel.set(xlabel=_label(name), yticks=[])
            panel.locator_params("x", nbins=4)
        axes[0].set_ylabel(f"Posterior, test {sky['name']}")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    save_figure(figure, target)
