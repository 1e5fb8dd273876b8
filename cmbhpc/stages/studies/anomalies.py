"""The false alarms and the power of `cmbhpc score`, beside the paper's latent distance."""

import numpy as np
from scipy.stats import kstest

from cmbhpc.analysis.anomaly import LEVEL
from cmbhpc.analysis.discrimination import latent_distance
from cmbhpc.arrays import Floats
from cmbhpc.physics.boltzmann import solve
from cmbhpc.physics.departures import departed_spectra
from cmbhpc.physics.surveys import centre
from cmbhpc.stages.studies.inputs import Inputs, Pool, Result

SIMULATIONS = 999  # for each sky; a Monte Carlo p-value is exact for any number
SKIES_A_TASK = 100
THRESHOLD_SKIES = 4000
# The name, the value, and whether H0 follows so as to keep the acoustic scale.
DEPARTURES = (
    *(("omk", value, False) for value in (-0.02, -0.05)),
    *(("omk", value, True) for value in (-0.05, -0.1)),
    *(("nnu", value, False) for value in (4.0, 4.5, 5.0)),
    *(("Alens", value, False) for value in (1.2, 1.4, 1.6)),
    *(("oscillation", value, False) for value in (0.02, 0.03, 0.05)),
    *(("bump", value, False) for value in (0.02, 0.03, 0.05)),
)


def _observe(inputs: Inputs, clean: Floats, rng: np.random.Generator) -> Floats:
    """The p-value and the latent distance (rows, 2) of one noisy copy of each row."""
    noisy = inputs.experiment.with_noise(clean, rng=rng)[0]
    p_values = [inputs.detector.p_value(sky, rng=rng, simulations=SIMULATIONS) for sky in noisy]
    distances = latent_distance(inputs.cvae, noisy, inputs.examples["centre"])
    return np.column_stack([p_values, distances])


def _lcdm(inputs: Inputs, rows: range, rng: np.random.Generator) -> Floats:
    """Every other sky is CAMB's own, from the held-out spectra; the rest are emulated."""
    clean = inputs.emulated(len(rows), rng)
    clean[::2] = inputs.held_out[np.array(rows[::2]) // 2 % len(inputs.held_out)]
    return clean


def _null(inputs: Inputs, rows: range) -> Floats:
    rng = inputs.rng("null", rows.start)
    return _observe(inputs, _lcdm(inputs, rows, rng), rng)


def _departure(inputs: Inputs, index: int) -> Floats:
    name, value, keep = DEPARTURES[index]
    start, accuracy = centre(inputs.job.box), inputs.job.settings.camb.model_dump()
    theta_star = solve(start, **accuracy)[1] if keep else None
    sky = departed_spectra(start, name, value, theta_star=theta_star, **accuracy)
    clean = np.tile(inputs.experiment.binning(sky), (inputs.settings.power.skies, 1))
    return _observe(inputs, clean, inputs.rng("departure", index))


def power(inputs: Inputs, pool: Pool) -> Result:
    skies, rng = range(inputs.settings.power.null_skies), inputs.rng("thresholds")
    null = np.vstack(pool(_null, [skies[i : i + SKIES_A_TASK] for i in skies[::SKIES_A_TASK]]))
    fiducial = inputs.examples["centre"]
    thresholds = {}
    for name, clean in (
        ("latent", _lcdm(inputs, range(THRESHOLD_SKIES), rng)),
        ("latent_fiducial", np.tile(fiducial, (THRESHOLD_SKIES, 1))),
    ):
        noisy = inputs.experiment.with_noise(clean, rng=rng)
        thresholds[name] = np.quantile(latent_distance(inputs.cvae, noisy, fiducial), 1 - LEVEL)

    def flagged(found: Floats) -> Result:
        shares = {name: np.mean(found[:, 1] > limit) for name, limit in thresholds.items()}
        return {"skies": len(found), "score": np.mean(found[:, 0] <= LEVEL)} | shares

    departures = pool(_departure, range(len(DEPARTURES)))
    return {
        "null": flagged(null)
        | {"ks_p_value": kstest(null[:, 0], "uniform").pvalue, "p_values": null[:, 0]},
        "departures": [
            {"name": name, "value": value, "same_acoustic_scale": keep} | flagged(found)
            for (name, value, keep), found in zip(DEPARTURES, departures, strict=True)
        ],
    }
