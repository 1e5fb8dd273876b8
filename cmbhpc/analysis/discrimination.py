"""Telling cosmologies apart by their distance in the latent space, as the paper does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr, ndtri
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.neural_network import MLPClassifier

from cmbhpc.arrays import Floats
from cmbhpc.experiments.gaussian import Experiment
from cmbhpc.models.cvae import Cvae

FALSE_ALARMS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9])
LEVEL = 0.05
THRESHOLD_DRAWS = 4000
SAMPLING_TRIALS = 16


def latent_distance(model: Cvae, band_powers: Floats, fiducial: Floats) -> Floats:
    """The paper's statistic T, for band powers (..., bins)."""
    offsets = model.encode(band_powers)[0] - model.encode(fiducial)[0]
    return np.asarray(np.linalg.norm(offsets, axis=-1))


def neyman_pearson(delta_chi2: float) -> dict[str, Any]:
    """The best that any test can do between two known spectra in Gaussian noise."""
    distance = np.sqrt(delta_chi2)
    found = ndtr(distance + ndtri(LEVEL))
    return {
        "auc": float(ndtr(distance / np.sqrt(2))),
        "roc": ndtr(distance + ndtri(FALSE_ALARMS)),
        "confusion": np.array([[1 - LEVEL, LEVEL], [1 - found, found]]),
    }


def _judge(spare: Floats, null: Floats, other: Floats) -> dict[str, Any]:
    """The confusion matrix's threshold comes from `spare` null scores, not from those judged."""
    labels, scores = np.repeat([0, 1], [len(null), len(other)]), np.concatenate([null, other])
    flagged = scores > np.quantile(spare, 1 - LEVEL)
    return {
        "auc": float(roc_auc_score(labels, scores)),
        "roc": np.mean(other[:, None] > np.quantile(null, 1 - FALSE_ALARMS), axis=0),
        "confusion": confusion_matrix(labels, flagged, normalize="true"),
    }


def discriminate(
    model: Cvae,
    experiment: Experiment,
    fiducial: Floats,
    other: Floats,
    *,
    draws: int,
    rng: np.random.Generator,
) -> dict[str, dict[str, Any]]:
    """Noisy copies of `other` against those of `fiducial`: by `latent`, `supervised` and `limit`.

    Each has an `auc`, a `roc` (the share found at each of `FALSE_ALARMS`), and a `confusion`
    matrix [truth][verdict] at 5% false alarms. `draws` copies of each are judged, and as many more
    train the supervised network.
    """
    pair = np.stack([fiducial, other])
    spare = experiment.with_noise(fiducial, rng=rng, draws=THRESHOLD_DRAWS)
    taught, tested = (experiment.with_noise(pair, rng=rng, draws=draws) for _ in range(2))
    judged = (spare, tested[:, 0], tested[:, 1])
    delta_chi2 = float(experiment.delta_chi2(fiducial, other))

    def features(band_powers: Floats) -> Floats:
        # In units of the noise, but never so large that the network's output saturates.
        white = experiment.whiten(band_powers.reshape(-1, len(fiducial)) - pair.mean(axis=0))
        return np.asarray(white / np.sqrt(1 + delta_chi2 / 16), np.float32)

    network = MLPClassifier(
        (128, 64, 32), alpha=0.01, batch_size=32, random_state=int(rng.integers(2**31))
    )
    network.set_params(early_stopping=True, validation_fraction=0.2, n_iter_no_change=5)
    network.fit(features(taught), np.tile([0, 1], draws))
    return {
        "latent": _judge(*(latent_distance(model, each, fiducial) for each in judged)),
        "supervised": _judge(*(network.predict_proba(features(each))[:, 1] for each in judged)),
        "limit": neyman_pearson(delta_chi2) | {"delta_chi2": delta_chi2},
    }


def class_distances(
    model: Cvae,
    experiment: Experiment,
    band_powers: Floats,
    classes: Mapping[str, Floats],
    *,
    draws: int,
    rng: np.random.Generator,
) -> dict[str, dict[str, float]]:
    """The latent distance from measured band powers to the nearest spectrum of each class.

    `noise` is its standard deviation over fresh noise, and `sampling` that over bootstrap samples
    of the class. `nearest` is the share of trials with both in which the class comes first.
    """
    noisy = experiment.with_noise(model.reconstruct(band_powers), rng=rng, draws=draws)
    places = model.encode(np.vstack([band_powers, noisy]))[0]
    found, trials = {}, []
    for name, members in classes.items():
        distances = cdist(places, model.encode(members)[0])
        picks = rng.integers(len(members), size=(SAMPLING_TRIALS * draws, len(members)))
        resampled = np.array(
            [distances[[0, 1 + i % draws]][:, p].min(axis=1) for i, p in enumerate(picks)]
        )
        trials.append(resampled[:, 1])
        found[name] = {
            "members": len(members),
            "distance": float(distances[0].min()),
            "noise": float(distances[1:].min(axis=1).std(ddof=1)),
            "sampling": float(resampled[:, 0].std(ddof=1)),
        }
    shares = np.bincount(np.argmin(trials, axis=0), minlength=len(classes)) / len(trials[0])
    return {
        name: found[name] | {"nearest": share} for name, share in zip(found, shares, strict=True)
    }
