"""A t-SNE map of a latent space, on which new spectra can be placed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.manifold import TSNE
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler, StandardScaler

from cmbhpc.arrays import Floats


@dataclass(frozen=True, eq=False)
class LatentMap:
    """`places` (rows, 2) are t-SNE's. `r2` is the mapper's, on rows that it was not fitted to."""

    places: Floats
    r2: float
    mapper: Any

    def place(self, latents: Floats) -> Floats:
        """Where new latent means (rows, latent) fall."""
        return np.asarray(self.mapper.predict(latents))


def map_latents(latents: Floats, *, seed: int) -> LatentMap:
    """t-SNE of latent means (rows, latent), and the paper's network that learns to repeat it."""
    perplexity = min(30.0, (len(latents) - 1) / 3)
    start = "pca" if latents.shape[1] > 1 else "random"
    places = TSNE(perplexity=perplexity, init=start, random_state=seed).fit_transform(latents)
    network = MLPRegressor(
        hidden_layer_sizes=(64, 32), alpha=0.01, solver="lbfgs", max_iter=1000, random_state=seed
    )
    mapper = TransformedTargetRegressor(
        make_pipeline(RobustScaler(), network),
        transformer=StandardScaler(),
        check_inverse=False,  # its tolerance is too tight for t-SNE's float32
    )
    taught, tested, answers, truth = train_test_split(latents, places, random_state=seed)
    r2 = mapper.fit(taught, answers).score(tested, truth)
    return LatentMap(places, float(r2), mapper.fit(latents, places))
