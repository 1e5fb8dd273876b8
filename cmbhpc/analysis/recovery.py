"""The posterior that a CVAE gives for a known spectrum, also beyond the box that it knows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from cmbhpc.box import Box
from cmbhpc.experiments.gaussian import Experiment
from cmbhpc.inference.convergence import after_burn_in
from cmbhpc.inference.posterior import Posterior, Prior
from cmbhpc.inference.sampler import Posteriors, Sampler
from cmbhpc.inference.theories import cvae_theory
from cmbhpc.models.cvae import Cvae
from cmbhpc.parameters import PARAMETERS
from cmbhpc.runtime.pools import Workers
from cmbhpc.settings.base import Range
from cmbhpc.settings.schema import Sample

PERCENTILES = (2.275, 15.865, 50, 84.135, 97.725)
MARGIN = 0.25  # of a range's width, so that a truth at its end has room for its posterior


class _InProcess(Workers):
    """For a chain that is itself the task of a pool."""

    def __init__(self, posteriors: Posteriors) -> None:
        super().__init__(None, "serial", 1)
        self._posteriors = posteriors

    def map(self, function: Callable[[Any, Any], Any], tasks: Sequence[Any]) -> list[Any]:
        return [function(self._posteriors, task) for task in tasks]


def widened(box: Box, ranges: Mapping[str, Range]) -> Box:
    """The box, grown to hold `ranges` and a margin about them."""
    grown = {}
    for name, own in box.ranges.items():
        low, high = min(own[0], ranges[name][0]), max(own[1], ranges[name][1])
        margin, known = MARGIN * (high - low), PARAMETERS[name]
        grown[name] = (max(low - margin, known.low), min(high + margin, known.high))
    return Box(grown, box.fixed)


def recover(
    model: Cvae,
    experiment: Experiment,
    truth: Mapping[str, float],
    region: Box,
    settings: Sample,
    *,
    seed: int,
) -> dict[str, Any]:
    """Sample `experiment.data` within `region`, where the model may have to extrapolate.

    Gaussian priors move to the truth, since they stand for other data on the same sky. Gives each
    parameter's `percentiles`, or None without convergence, and the share of samples `outside` the
    model's box.
    """
    prior = Prior.from_settings(region, settings)
    known = np.array([truth.get(name, PARAMETERS[name].fiducial) for name in prior.names])
    prior = replace(prior, centre=known, start=known)
    posteriors = {"cvae": Posterior(cvae_theory(model), experiment, prior)}
    sampler = Sampler(_InProcess(posteriors), posteriors, "cvae", settings, seed)
    with TemporaryDirectory() as folder:
        chain, diagnosis = sampler.run(Path(folder, "chain"))
    box = model.domain
    kept = after_burn_in(chain.samples).reshape(-1, len(prior.names))[:, : len(box.names)]
    levels = dict(zip(box.names, np.percentile(kept, PERCENTILES, axis=0).T, strict=True))
    return {
        "percentiles": None if sampler.shortfalls(diagnosis) else levels,
        "outside": float(((kept < box.low) | (kept > box.high)).any(axis=1).mean()),
        "chi2": chain.peak_chi2,
    }
