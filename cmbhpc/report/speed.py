"""Chains' speeds, side by side."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Speed:
    theory: str
    seconds: float
    core_seconds: float
    evaluations: int
    ess: float | None
    ess_per_core_second: float | None
    rate_is_projected: bool
    against_camb: float | None
    ratio_is_projected: bool


def compare_speeds(results: Mapping[str, Mapping[str, Any]]) -> list[Speed]:
    """A CAMB chain too short to measure its effective samples gets a projected rate.

    The projection is its own measured cost of an evaluation, times the evaluations that the first
    accepted surrogate needed for an effective sample.
    """
    ess = {name: r["convergence"]["ess"] for name, r in results.items() if r["convergence"]}
    costs = {name: result["cost"] for name, result in results.items()}
    rates = {name: ess[name] / costs[name]["core_seconds"] for name in ess}
    guide = next((name for name, result in results.items() if result["accepted"]), None)
    projected = "camb" in results and "camb" not in ess and guide is not None
    if projected and guide:
        per_evaluation = ess[guide] / costs[guide]["evaluations"]
        rates["camb"] = (
            per_evaluation * costs["camb"]["evaluations"] / costs["camb"]["core_seconds"]
        )
    return [
        Speed(
            theory=name,
            seconds=cost["seconds"],
            core_seconds=cost["core_seconds"],
            evaluations=cost["evaluations"],
            ess=ess.get(name),
            ess_per_core_second=rates.get(name),
            rate_is_projected=projected and name == "camb",
            against_camb=rates[name] / rates["camb"] if {name, "camb"} <= rates.keys() else None,
            ratio_is_projected=projected and name != "camb",
        )
        for name, cost in costs.items()
    ]
