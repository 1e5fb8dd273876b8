"""The tables of the map pipeline: a network's scores, the exact answer, and one prediction."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.table import Table

from cmbhpc.analysis.calibration import METHODS
from cmbhpc.analysis.scores import LEVELS
from cmbhpc.arrays import Floats
from cmbhpc.parameters import PARAMETERS
from cmbhpc.report.tables import digits, titled_table

if TYPE_CHECKING:
    from cmbhpc.analysis.predictor import Prediction

SCALES = {"As": 1e9}
_CUT_OFF = "* Cut off by the prior: the truth may lie beyond it, and the error is then too small."


def shown_name(name: str) -> str:
    return f"1e9 {name}" if name in SCALES else f"{name} {PARAMETERS[name].unit}".strip()


def _number(name: str, value: float, std: float) -> str:
    scale = SCALES.get(name, 1.0)
    return f"{value * scale:.{digits(std * scale)}f}"


def _measurement(name: str, mean: float, std: float) -> str:
    return f"{_number(name, mean, std)} +- {_number(name, std, std)}"


def score_parts(result: Mapping[str, Any]) -> list[Table | str]:
    """From `results/sphere.json`."""
    if not (unseen := result["sets"].get("unseen")):
        return ["The test and external sets are too small to judge the network."]
    names = result["targets"]
    columns = {
        "R^2": [f"{value:.4f}" for value in unseen["r2"]],
        "Fisher R^2": [f"{value:.4f}" for value in unseen["fisher_r2"]],
        "error/Fisher": [f"{value:.2f}" for value in unseen["std_over_fisher"]],
        "68% holds": [f"{value:.1%}" for value in unseen["coverage_68"]],
        "95% holds": [f"{value:.1%}" for value in unseen["coverage_95"]],
    }
    title = f"The {result['network']} network on {unseen['cosmologies']:,} unseen cosmologies"
    rows = [[shown_name(name), *row] for name, *row in zip(names, *columns.values(), strict=True)]
    losses = [
        [
            f"{name}, {method}",
            f"{scores['mse']:.3g}",
            f"{scores['mae']:.3g}",
            f"{scores[method]['nll']:.2f}",
            f"{np.abs(scores[method]['tarp'] - LEVELS).max():.1%}",
        ]
        for name, scores in result["sets"].items()
        for method in METHODS
        if name != "unseen"
    ]
    notes = [f"\n{unseen['refused']} of {unseen['rows']:,} unseen maps are refused as unfamiliar."]
    if null := result["null"]:
        notes.append(
            f"{null['false_detections']} of {null['skies']} skies without a field give a detection."
        )
        notes.append("{hold} of {rows} upper limits hold.".format(**unseen["upper_limits"]))
    return [
        titled_table(f"{title} ({result['method']})", ["", *columns], rows),
        titled_table(
            "In units of the prior's widths (TARP: the worst gap in joint coverage)",
            ["", "MSE", "MAE", "NLL", "TARP"],
            losses,
        ),
        " ".join(notes),
    ]


def exact_table(
    sky: Mapping[str, Any], lmax: int, names: Sequence[str], network: Mapping[str, Floats]
) -> Table:
    """One sky of `results/exact.json`, beside its row of the network's predictions."""
    rows = []
    for index, name in enumerate(names):
        std, limit = (math.sqrt(network[key][index, index]) for key in ("covariance", "fisher"))
        exact = sky["parameters"][name]
        rows.append(
            [
                shown_name(name),
                _number(name, sky["truth"][name], exact["std"]),
                _measurement(name, network["mean"][index], std),
                _number(name, limit, limit),
                _measurement(name, exact["mean"], exact["std"]),
                _number(name, sky["fisher_std"][name], sky["fisher_std"][name]),
            ]
        )
    title = f"Test {sky['name']}: the network reads the whole map, the likelihood ell <= {lmax}"
    return titled_table(title, ["", "truth", "network", "Fisher", "exact", "Fisher"], rows)


def prediction_parts(
    found: Prediction, box: Mapping[str, tuple[float, float]], source: str
) -> list[Table | str]:
    std, rows = np.array(list(found.std.values())), []
    for index, name in enumerate(found.names):
        text = _measurement(name, found.mean[name], found.std[name])
        intervals = [
            " to ".join(_number(name, end, found.std[name]) for end in each[name])
            for each in (found.interval_68, found.interval_95)
        ]
        if found.upper_limit is not None and name in ("B1Mpc", "beta"):
            limit = f"< {_number('B1Mpc', found.upper_limit, found.std['B1Mpc'])} (95%)"
            text, intervals = limit if name == "B1Mpc" else "not measured", ["", ""]
        elif name in found.cut_off:
            text += " *"
        share = found.epistemic[index][index] / found.covariance[index][index]
        rows.append([shown_name(name), text, *intervals, f"{share:.0%}"])
    correlations = [
        [name, *(f"{value:+.2f}" for value in row)]
        for name, row in zip(found.names, found.covariance / np.outer(std, std), strict=True)
    ]
    title = f"Parameters from {source}" + f", patch {found.patch}" * (found.patch is not None)
    verdicts = {
        True: "\nA magnetic field is detected.",
        False: "\nNo magnetic field is detected.",
        None: "\nThis network cannot detect a field, or its absence: B1Mpc is not among its"
        " targets, or its prior leaves out 0.",
    }
    return [
        titled_table(title, ["", "", "68%", "95%", "epistemic"], rows),
        titled_table("Correlations", ["", *found.names], correlations),
        verdicts[found.detected],
        *[_CUT_OFF] * any(row[1].endswith("*") for row in rows),
        "The priors are flat: "
        + ", ".join(f"{name} {low:g} to {high:g}" for name, (low, high) in box.items()),
    ]
