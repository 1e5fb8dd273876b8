"""What the report says of each study of `cmbhpc analyse`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cmbhpc.report import fidelity_figures as spectra
from cmbhpc.report import latent_figures as latent
from cmbhpc.report.figures import save_figure
from cmbhpc.report.tables import Part, Picture, Result, titled_table

FIGURES = (
    *("similarity", "reconstruction", "reconstructed_data", "traversals", "embedding"),
    *("curvature", "auc", "dependence", "grid_recovery", "false_alarms"),
)
FIGURE_FILES = tuple(f"results/{name}.p[nd][gf]" for name in FIGURES)
DEPARTURE_NAMES = {
    "Alens": "lensing amplitude",
    "oscillation": "primordial oscillation",
    "bump": "bump in TT",
}
MEANINGFUL = 0.95

Draw = Callable[[str, Figure, str], Picture]


def _similarity(result: Result, draw: Draw) -> list[Part]:
    def summary(model: Result, names: list[str]) -> list[str]:
        outside = [
            (
                1 - np.mean(model["grids"][name]["similarity"][i]),
                model["grids"][name]["delta_chi2"][i],
            )
            for name in names
            for i, inside in enumerate(result["grids"][name]["inside"])
            if not inside
        ]
        return _pair(*np.median(outside, axis=0)) if outside else ["-", "-"]

    varied = [name for name, grid in result["grids"].items() if grid["box"][0] < grid["box"][1]]
    rows = [
        [
            spectra.model_name(model),
            *_pair(1 - model["box"]["similarity"], model["box"]["delta_chi2"]),
            *summary(model, varied),
            *summary(model, [name for name in result["grids"] if name not in varied]),
        ]
        for model in result["models"]
    ]
    headings = ["", "box: 1-M", "dchi^2", "beyond: 1-M", "dchi^2", "extensions: 1-M", "dchi^2"]
    own = result["models"][0]["grids"]
    worst = [
        [
            name,
            f"{grid['values'][i]:g}",
            *_pair(1 - np.mean(own[name]["similarity"][i]), own[name]["delta_chi2"][i]),
        ]
        for name, grid in result["grids"].items()
        for i in [np.argmax(own[name]["delta_chi2"])]
    ]
    caption = (
        "Similarity M between the clean spectrum and those rebuilt from its noisy copies, along"
        " each grid. It is the mean over TT, TE and EE."
    )
    return [
        titled_table("Noisy spectra rebuilt, against the clean ones", headings, rows),
        f"Means over {result['box_rows']} held-out CAMB spectra in the box; medians over the points"
        " of the grids that lie beyond it, or in parameters that it fixes. The other models saw"
        f" {result['sweep']['rows']:,} rows for at most {result['sweep']['epochs']} epochs: if they"
        " fall far short of the run's own, that limits them, and not L (see analyse.sweep).",
        titled_table(
            "The run's model at the worst point of each grid", ["", "at", "1-M", "dchi^2"], worst
        ),
        draw("similarity", spectra.similarity_figure(result), caption),
    ]


def _pair(mismatch: float, delta_chi2: float) -> list[str]:
    return [f"{mismatch:.1e}", f"{delta_chi2:,.1f}" if delta_chi2 >= 1 else f"{delta_chi2:.2g}"]


def _reconstruction(result: Result, draw: Draw) -> list[Part]:
    cases = [
        *result["theories"],
        result["data"],
        result["best_fit"] | {"name": "its best LCDM fit"},
    ]
    rows = [[case["name"], *_pair(1 - case["similarity"], case["delta_chi2"])] for case in cases]
    bars = " Error bars are three times the scatter over the noise and the encoder's own spread."
    return [
        titled_table("Reconstructions, against what went in", ["", "1-M", "dchi^2"], rows),
        draw(
            "reconstruction",
            spectra.reconstruction_figure(result, result["theories"]),
            "Noise-free theory spectra, rebuilt by the CVAE." + bars,
        ),
        draw(
            "reconstructed_data",
            spectra.reconstruction_figure(result, [result["data"]]),
            "The data, rebuilt by the CVAE." + bars,
        ),
    ]


def _traversals(result: Result, draw: Draw) -> list[Part]:
    caption = "Each latent dimension in turn, moved by multiples of its spread over the box."
    return [draw("traversals", spectra.traversal_figure(result), caption)]


def _embedding(result: Result, draw: Draw) -> list[Part]:
    caption = (
        "t-SNE of the grids' latent means; a large marker ends each grid at its highest value. A"
        f" network places the data, with R^2 = {result['mapper_r2']:.2f} on points that it has not"
        " seen. Distances on such a map mean little."
    )
    return [draw("embedding", latent.embedding_figure(result), caption)]


def _discrimination(result: Result, draw: Draw) -> list[Part]:
    skies = f", from {result['draws']:,} noisy skies of each kind"
    return [
        draw(
            "curvature",
            latent.curvature_figure(result),
            f"Curved against flat, with all else fixed{skies}. The confusion matrices are for a"
            " threshold with 5% false alarms.",
        ),
        draw(
            "auc",
            latent.auc_figure(result),
            f"Area under the ROC curve against the centre of each grid{skies}. Neyman-Pearson is"
            " the limit for any test. All three flag other LCDM cosmologies too.",
        ),
    ]


def _ranking(result: Result, draw: Draw) -> list[Part]:
    classes = result["classes"]
    rows = [
        [name, f"{each['members']:,}"]
        + [f"{each[key]:.3f}" for key in ("distance", "noise", "sampling")]
        + [f"{each['nearest']:.0%}"]
        for name, each in classes.items()
    ]
    headings = ["", "spectra", "distance", "+- noise", "+- sampling", "comes first"]
    first = min(classes, key=lambda name: classes[name]["distance"])
    verdict = "holds" if classes[first]["nearest"] >= MEANINGFUL else "is not established"
    return [
        titled_table(
            "Latent distance from the data to the nearest spectrum of a class", headings, rows
        ),
        f"The first place of {first} {verdict}: with fresh noise and resampled classes it is kept"
        f" {classes[first]['nearest']:.0%} of the time. The distances shrink as spectra are added,"
        " so they measure how densely a class was sampled, and are no evidence for it.",
    ]


def _dependence(result: Result, draw: Draw) -> list[Part]:
    caption = (
        f"Parameters against latent means, on {result['rows']:,} noisy spectra of the hypercube."
        f" HSIC's p-values are from {result['permutations']:,} permutations; the dashed line is"
        " 0.05. Stars mark the pairs that pass at a false discovery rate of 5%. The CVAE never"
        " saw the shaded parameters vary."
    )
    return [draw("dependence", latent.dependence_figure(result), caption)]


def _recovery(result: Result, draw: Draw) -> list[Part]:
    rows = []
    for name, grid in result["grids"].items():
        row = [name]
        for wanted in (True, False):
            points = zip(grid["values"], grid["inside"], grid["points"], strict=True)
            chosen = [
                (value, each["percentiles"]) for value, inside, each in points if inside == wanted
            ]
            held = sum(levels[1] <= value <= levels[3] for value, levels in chosen if levels)
            row.append(f"{held} of {len(chosen)}")
        rows.append([*row, str(sum(not each["percentiles"] for each in grid["points"]))])
    used = ", ".join(result["spectra"]).upper()
    title = f"68% intervals that hold the truth, for noise-free {used} along the grids"
    caption = (
        f"Posteriors from the CVAE for CAMB's noise-free {used}, less the truth. All parameters"
        " are free. A Gaussian prior, as on tau, is centred on the truth, and may be all that holds"
        " its parameter."
    )
    return [
        titled_table(title, ["", "in the box", "beyond it", "not converged"], rows),
        draw("grid_recovery", spectra.recovery_figure(result), caption),
    ]


def _power(result: Result, draw: Draw) -> list[Part]:
    def shares(found: Result) -> list[str]:
        return [f"{found['skies']:,}"] + [
            f"{found[k]:.{int(found is null)}%}" for k in ("score", "latent", "latent_fiducial")
        ]

    null = result["null"]
    rows = [["LCDM anywhere in the box", *shares(null)]]
    for each in result["departures"]:
        name = f"{DEPARTURE_NAMES.get(each['name'], each['name'])} = {each['value']:g}"
        rows.append([name + ", same theta_star" * each["same_acoustic_scale"], *shares(each)])
    headings = ["", "skies", "score", "distance", "as in the paper"]
    return [
        titled_table("Noisy skies that are flagged at the 5% level", headings, rows),
        "The latent distance has its threshold from skies all over the box, and, as in the paper,"
        f" from the fiducial sky alone. That the p-values of `score` are uniform has a KS p-value"
        f" of {null['ks_p_value']:.2g}. A share near a half is uncertain by"
        f" {0.5 / result['departures'][0]['skies'] ** 0.5:.0%}.",
        draw("false_alarms", latent.uniformity_figure(result), "The p-values of `cmbhpc score`."),
    ]


_PARTS = {
    "similarity": _similarity,
    "reconstruction": _reconstruction,
    "traversals": _traversals,
    "embedding": _embedding,
    "discrimination": _discrimination,
    "ranking": _ranking,
    "dependence": _dependence,
    "recovery": _recovery,
    "power": _power,
}


def study_parts(name: str, result: Result, folder: Path) -> list[Part]:
    """Also draws the study's figures into `folder`."""

    def draw(stem: str, figure: Figure, caption: str) -> Picture:
        save_figure(figure, folder / stem)
        return Picture(stem, caption)

    return _PARTS[name](result, draw)
