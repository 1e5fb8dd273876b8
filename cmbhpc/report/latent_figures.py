"""Figures of the latent space and of the anomaly test, from the results of `cmbhpc analyse`."""

import numpy as np
from matplotlib.figure import Figure

from cmbhpc.parameters import PARAMETERS
from cmbhpc.report.fidelity_figures import shade_box
from cmbhpc.report.figures import COLOURS, DASHES, MARKERS, panels, wrapped_panels
from cmbhpc.report.tables import Result

METHODS = {"latent": "Latent distance", "supervised": "Supervised ANN", "limit": "Neyman-Pearson"}
SHOWN_FALSE_ALARMS = (0.01, 0.1)


def _style(index: int) -> dict[str, str | float]:
    return {
        "color": COLOURS[index],
        "ls": DASHES[index],
        "marker": MARKERS[index],
        "ms": 3,
        "lw": 1,
    }


def embedding_figure(result: Result) -> Figure:
    figure = Figure(figsize=(7, 5), layout="constrained")
    panel = figure.subplots()
    for index, (name, grid) in enumerate(result["grids"].items()):
        x, y = np.transpose(grid["places"])
        style = {"color": COLOURS[index % 7], "marker": MARKERS[index]}
        panel.plot(x, y, ms=4, lw=0.4, label=f"${PARAMETERS[name].label}$", **style)  # type: ignore[arg-type]
        panel.plot(x[-1], y[-1], ms=9, mfc="none", **style)  # type: ignore[arg-type]
    panel.plot(*result["centre"], "k+", ms=14, mew=1.5, label="Centre of the grids")
    panel.plot(*result["data"]["place"], "x", color=COLOURS[1], ms=13, mew=2.5, label="The data")
    panel.set(xlabel="t-SNE 1", ylabel="t-SNE 2")
    figure.legend(loc="outside right upper")
    return figure


def curvature_figure(result: Result) -> Figure:
    figure, (axes,) = panels(5, width_ratios=[3, 3, 2, 2, 2])
    rates, (case, _, faint, _) = result["false_alarms"], result["curvatures"]
    grid = result["grids"].get("omk", {"values": [], "points": []})
    points = dict(zip(grid["values"], grid["points"], strict=True))
    points |= {each["omk"]: each for each in result["curvatures"]}
    closed = sorted(value for value in points if value < 0)
    for index, (method, title) in enumerate(METHODS.items()):
        for rate, fill in zip(SHOWN_FALSE_ALARMS, ("w", None), strict=True):
            found = [points[value][method]["roc"][rates.index(rate)] for value in closed]
            axes[0].semilogx(np.negative(closed), found, mfc=fill, **_style(index))
        axes[1].plot([0, *rates, 1], [0, *faint[method]["roc"], 1], label=title, **_style(index))
        panel, shares = axes[2 + index], np.array(case[method]["confusion"])
        panel.imshow(shares, cmap="Greys", vmin=0, vmax=2.5)
        for (row, column), share in np.ndenumerate(shares):
            panel.text(column, row, f"{share:.1%}", ha="center", va="center")
        panel.set_xticks([0, 1], ["Flat", "Closed"])
        panel.set_yticks([0, 1], ["Flat", "Closed"])
        panel.set(xlabel="Verdict", ylabel="Truth")
        panel.set_title(f"{title}\n$\\Omega_K = {case['omk']}$", fontsize="medium")
    axes[0].set(xlabel=r"$-\Omega_K$", ylabel="True positive rate")
    axes[0].set_title("False positives: 1% open, 10% filled", fontsize="medium")
    axes[1].set(xlabel="False positive rate", ylabel="True positive rate")
    axes[1].set_title(rf"$\Omega_K = {faint['omk']}$", fontsize="medium")
    axes[1].legend(fontsize="small", frameon=False)
    return figure


def auc_figure(result: Result) -> Figure:
    figure, axes = wrapped_panels(len(result["grids"]), 5, height=2.0, sharey=True)
    for panel, (name, grid) in zip(axes, result["grids"].items(), strict=True):
        shade_box(panel, grid, name)
        panel.axvline(grid["centre"], color="k", lw=0.7, ls=":", label="Centre")
        for index, (method, title) in enumerate(METHODS.items()):
            areas = [point[method]["auc"] for point in grid["points"]]
            panel.plot(grid["values"], areas, label=title, **_style(index))
    for panel in axes[::5]:
        panel.set_ylabel("AUC")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure


def dependence_figure(result: Result) -> Figure:
    figure = Figure(figsize=(9, 7.5), layout="constrained")
    bars, tests, pairs = figure.subplots(3, sharex=True, height_ratios=[2, 2, 3])
    linear, rbf, p_values, q_values = (
        np.array(result[key]) for key in ("linear_cka", "rbf_cka", "p_value", "q_value")
    )
    places = np.arange(len(rbf))
    bars.bar(places - 0.2, linear[:, -1], 0.4, color=COLOURS[0], label="Linear")
    bars.bar(places + 0.2, rbf[:, -1], 0.4, color="w", ec=COLOURS[1], hatch="////", label="RBF")
    bars.set_ylabel("CKA with all latents")
    bars.legend(frameon=False)
    tests.bar(places, -np.log10(p_values[:, -1]), 0.6, color="0.5")
    tests.axhline(-np.log10(0.05), color="k", ls="--", lw=0.8)
    tests.set_ylabel(r"HSIC, $-\log_{10} p$")
    for place in places[~np.isin(result["parameters"], result["trained"])]:
        for panel in (bars, tests):
            panel.axvspan(place - 0.5, place + 0.5, color="0.92", lw=0, zorder=0)
    shown = rbf[:, :-1].T
    pairs.imshow(shown, cmap="Greys", vmin=0, vmax=2 * shown.max(), aspect="auto")
    for (row, column), value in np.ndenumerate(shown):
        text = f"{value:.2f}" + "*" * bool(q_values[column, row] < 0.05)
        pairs.text(column, row, text, ha="center", va="center", fontsize="small")
    names = [f"${PARAMETERS[name].label}$" for name in result["parameters"]]
    pairs.set_xticks(places, names, rotation=40, ha="right")
    pairs.set_yticks(range(len(shown)), [f"$z_{{{n + 1}}}$" for n in range(len(shown))])
    pairs.set_ylabel("RBF CKA of each latent")
    return figure


def uniformity_figure(result: Result) -> Figure:
    figure, ((panel,),) = panels(1)
    p_values = result["null"]["p_values"]
    expected = len(p_values) / 20
    spread = 2 * (0.95 * expected) ** 0.5
    panel.axhspan(expected - spread, expected + spread, color="0.85", label=r"Uniform, $2\sigma$")
    panel.hist(p_values, np.linspace(0, 1 + 1e-9, 21), histtype="step", color="k", label="Found")
    panel.set(xlabel="p-value", ylabel=r"Noisy $\Lambda$CDM skies", xlim=(0, 1))
    panel.legend(frameon=False, loc="lower right")
    return figure
