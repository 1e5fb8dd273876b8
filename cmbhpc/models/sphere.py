"""The network that infers parameters from maps: a spherical body under the Bayesian head."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cmbhpc.arrays import Array, Floats, Ints
from cmbhpc.box import Box
from cmbhpc.models.flipout import GaussianHead
from cmbhpc.models.graph_conv import GraphBody
from cmbhpc.models.pseudo_conv import PseudoConvBody
from cmbhpc.sky.footprint import Footprint
from cmbhpc.sky.pixels import PATCHES, SHAPES, patch_shapes
from cmbhpc.spectra import to_logs

_HEAD_ROWS = 256


@dataclass(frozen=True)
class Architecture:
    network: str
    targets: tuple[str, ...]
    bayesian: bool
    pooling: str


@dataclass(frozen=True, eq=False)
class Moments:
    """Means (rows, targets), and covariances from the sky's own scatter and from the weights."""

    mean: Floats
    aleatoric: Floats
    epistemic: Floats

    @property
    def covariance(self) -> Floats:
        return self.aleatoric + self.epistemic

    @property
    def std(self) -> Floats:
        return np.sqrt(np.diagonal(self.covariance, axis1=-2, axis2=-1))

    def scaled(self, factors: Floats) -> Moments:
        """With each standard deviation multiplied, and the correlations kept."""
        outer = factors[..., :, None] * factors[..., None, :]
        return Moments(self.mean, self.aleatoric * outer, self.epistemic * outer)

    def __getitem__(self, rows: Any) -> Moments:
        return Moments(self.mean[rows], self.aleatoric[rows], self.epistemic[rows])


def log_band_powers(powers: Floats) -> Floats:
    """The harmonic body's input (rows, 4, bands), from what the filter bank measured."""
    return to_logs(powers[:, :4] + np.array([[1e-30], [0], [1e-30], [1e-30]])).astype(np.float32)


class HarmonicBody(nn.Module):
    """Mixes the log variances that a bank of spherical filters finds in T, E and B."""

    features = 128
    one_hot: Tensor
    whitening: Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        width = self.features
        self.mix = nn.Linear(4 * bands + SHAPES, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(2)
        )
        self.register_buffer("whitening", torch.eye(4 * bands))
        shapes = torch.tensor(patch_shapes(np.array([*range(PATCHES), -1])))
        self.register_buffer("one_hot", torch.eye(SHAPES)[shapes], persistent=False)

    def forward(self, logs: Tensor, patches: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
        standardised = ((logs - centre) / spread).flatten(1) @ self.whitening
        features: Tensor = self.mix(torch.hstack([standardised, self.one_hot[patches]]))
        for block in self.blocks:
            features = features + block(features)
        return features


@lru_cache(maxsize=1)
def _fixed_draws(shapes: tuple[tuple[int, ...], ...]) -> list[Tensor]:
    """Kept, since drawing them takes longer than one prediction."""
    rng = np.random.default_rng(0)
    return [torch.from_numpy(rng.standard_normal(shape, "f4")) for shape in shapes]


class Sphere(nn.Module):
    """Its inputs are maps (rows, 3, pixels), or `log_band_powers` for the harmonic network.

    Its errors are not calibrated, and it does not check a map: `Predictor` does both.

    Attributes
    ----------
    error
        R^2 of each target on the validation rows.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, architecture: Architecture, domain: Box, footprint: Footprint) -> None:
        super().__init__()
        self.architecture, self.domain, self.footprint = architecture, domain, footprint
        self.error: dict[str, float] = {}
        network, bands = architecture.network, len(footprint.band_edges) - 1
        self.body: HarmonicBody | GraphBody | PseudoConvBody
        if network == "harmonic":
            self.body = HarmonicBody(bands)
        else:
            self.body = (
                GraphBody(footprint) if network == "graph" else PseudoConvBody(architecture.pooling)
            )
        self.head = GaussianHead(
            self.body.features,
            len(architecture.targets),
            paper=network == "paper",
            bayesian=architecture.bayesian,
        )
        self.input_shape = (3, footprint.pixels) if self.reads_pixels else (4, bands)
        self.register_buffer("centre", torch.zeros((3,) if self.reads_pixels else (4, bands)))
        self.register_buffer("spread", torch.ones_like(self.centre))
        self.columns = [domain.names.index(name) for name in architecture.targets]
        self._middle = ((domain.low + domain.high) / 2)[self.columns]
        self.widths = (domain.high - domain.low)[self.columns] / 12**0.5

    @property
    def reads_pixels(self) -> bool:
        return self.architecture.network != "harmonic"

    @property
    def nside(self) -> int:
        return self.footprint.nside

    @property
    def box(self) -> dict[str, tuple[float, float]]:
        """The range of each parameter, {name: (low, high)}."""
        return dict(self.domain.ranges)

    def standardise(self, points: Floats) -> Floats:
        """The targets among points of the box, with zero mean and unit variance."""
        return np.asarray((points[:, self.columns] - self._middle) / self.widths)

    def forward(self, inputs: Tensor, patches: Tensor) -> Tensor:
        """The features that the head reads."""
        features: Tensor = self.body(inputs, patches, self.centre, self.spread)
        return features

    @torch.no_grad()
    def features(self, inputs: Floats, patches: Ints) -> Floats:
        given = torch.as_tensor(inputs).to(self.centre)
        return np.asarray(self(given, torch.tensor(patches, device=given.device)).cpu().numpy())

    @torch.no_grad()
    def moments(self, features: Floats, samples: int) -> Moments:
        """Over draws of the weights, which are always the same: a map has one answer."""
        shapes = tuple((samples, *layer.mean.shape) for layer in self.head.stack)
        draws = [each.to(self.centre) for each in _fixed_draws(shapes)]
        parts = []
        for rows in torch.tensor(features).to(self.centre).split(_HEAD_ROWS):  # type: ignore[no-untyped-call]
            means, roots = (each.double().cpu().numpy() for each in self.head.sampled(rows, draws))
            offsets = (means - means.mean(axis=0)) * self.head.calibration.cpu().numpy()
            epistemic = np.einsum("sni,snj->nij", offsets, offsets) / (samples - 1)
            parts.append((means.mean(axis=0), (roots @ roots.mT).mean(axis=0), epistemic))
        mean, aleatoric, epistemic = map(np.concatenate, zip(*parts, strict=True))
        low, high = self.domain.low[self.columns], self.domain.high[self.columns]
        inside = np.clip(self._middle + self.widths * mean, low, high)  # as a posterior's mean is
        return Moments(inside, aleatoric, epistemic).scaled(self.widths)

    def to_stored(self) -> tuple[dict[str, Array], dict[str, Any]]:
        arrays, facts = self.footprint.to_stored()
        arrays |= {f"net.{name}": value.cpu().numpy() for name, value in self.state_dict().items()}
        facts |= {"architecture": asdict(self.architecture), "box": self.domain.to_json()}
        return arrays, {"model": "sphere", **facts, "error": self.error}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Array], facts: Mapping[str, Any]) -> Sphere:
        stored = facts["architecture"] | {"targets": tuple(facts["architecture"]["targets"])}
        footprint = Footprint.from_stored(arrays, facts)
        with torch.random.fork_rng(devices=[]):  # loading leaves the user's random numbers alone
            model = cls(Architecture(**stored), Box.from_json(facts["box"]), footprint)
        model.load_state_dict({n: torch.tensor(arrays[f"net.{n}"]) for n in model.state_dict()})
        model.error = dict(facts["error"])
        return model.eval()
