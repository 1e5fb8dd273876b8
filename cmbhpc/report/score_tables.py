"""The answer of `cmbhpc score`, in words."""

from collections.abc import Mapping
from typing import Any

from rich.table import Table

from cmbhpc.report.sphere_tables import shown_name
from cmbhpc.report.tables import titled_table

STRONG = 0.003  # three sigma
TEST_NAMES = {
    "chi2": "chi^2 of all bins",
    "region": "a run of bins",
    "oscillation": "an oscillation in ln ell",
    "extension": "an extension of LCDM",
}
EXTENSION_NAMES = {
    "Alens": "lensing amplitude",
    "omk": "omk",
    "nnu": "nnu",
    "mnu": "mnu",
    "w": "w",
    "nrun": "running of ns",
    "r": "r",
}


def _p(value: float, simulations: int) -> str:
    return f"< {1 / simulations:.0e}" if value < 1 / simulations else f"{value:.2g}"


def score_parts(
    found: Mapping[str, Any], box: Mapping[str, tuple[float, float]]
) -> list[Table | str]:
    """From the JSON of `cmbhpc score`."""
    count, p_value = found["simulations"], _p(found["p_value"], found["simulations"])
    verdict = "ANOMALOUS for" if found["p_value"] < STRONG else "mildly at odds with"
    parts: list[Table | str] = [
        f"\n{found['source']} ({', '.join(found['spectra']).upper()} to ell = {found['ell_max']}):"
        f" {verdict if found['anomalous'] else 'consistent with'} {found['model']},"
        f" p {'' if '<' in p_value else '= '}{p_value}",
        f"The p-values hold if the noise is {found['noise']}.",
    ]
    if found["noise_free"]:
        parts.append(
            f"It has no noise itself, and lies {found['chi2']:.3g} in chi^2 from the best fit. They"
            f" are medians over noisy copies, of which {found['power']:.0%} are flagged at the"
            " 5% level."
        )
    else:
        freedom = found["degrees_of_freedom"]
        parts.append(
            f"The best fit has chi^2 = {found['chi2']:.1f} for {freedom} degrees of freedom."
        )
    tests = [[TEST_NAMES[name], _p(value, count)] for name, value in found["tests"].items()]
    nearest = [
        [
            shown_name(name),
            f"{value:.5g}" + " (at the edge)" * (name in found["at_edge"]),
            "{:g} to {:g}".format(*box[name]),
        ]
        for name, value in found["parameters"].items()
    ]
    parts.append(titled_table("Each test alone", ["", "p"], tests))
    parts.append(
        titled_table(
            "The nearest cosmology, with no prior on tau", ["", "best fit", "box"], nearest
        )
    )
    if found["regions"]:
        rows = [
            [
                region["spectrum"].upper(),
                "{} to {}".format(*region["ell"]),
                f"{region['sigma']:+.1f}",
                _p(region["p_value"], count),
            ]
            for region in found["regions"]
        ]
        parts.append(titled_table("Where it disagrees", ["", "ell", "sigma", "p"], rows))
    causes = [
        [f"{each['direction']} {EXTENSION_NAMES[each['name']]}", f"{each['delta_chi2']:.1f}"]
        for each in found["extensions"]
    ]
    if wave := found["oscillation"]:
        causes.append([f"cos({wave['frequency']:g} ln ell + phase)", f"{wave['delta_chi2']:.1f}"])
    if causes:
        parts.append(titled_table("What the residual points to", ["", "fall in chi^2"], causes))
    if found["outside_box"]:
        parts.append(
            f"\nThe fit pulls {', '.join(found['at_edge'])} beyond the box. A cosmology outside it"
            " may explain the spectra: widen `parameters` to find out."
        )
    if found["errors_too_large"]:
        parts.append(
            "\nchi^2 is suspiciously low. If the error bars are too large, or not independent, the"
            " p-values are too high, and an anomaly may be missed."
        )
    return parts
