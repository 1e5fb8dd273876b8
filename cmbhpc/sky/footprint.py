"""The pixels that a network sees."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmbhpc.arrays import Array, Floats
from cmbhpc.sky.pixels import PATCHES, patch_slice

WHOLE_SKY = -1  # in place of a patch's number
_BANDS = 48


@dataclass(frozen=True, eq=False)
class Footprint:
    """Whole skies or single patches, with a band limit, under a mask of NESTED weights."""

    nside: int
    lmax: int
    patches: bool
    mask: Floats | None = None

    @property
    def pixels(self) -> int:
        return 12 * self.nside**2 // (PATCHES if self.patches else 1)

    def part(self, patch: int) -> slice:
        return slice(None) if patch == WHOLE_SKY else patch_slice(self.nside, patch)

    def weights(self, patch: int) -> Floats:
        return np.ones(self.pixels, "f4") if self.mask is None else self.mask[self.part(patch)]

    @property
    def sky_fraction(self) -> float:
        """Of one input, on average."""
        if self.mask is None:
            return self.pixels / (12 * self.nside**2)
        seen = (self.mask > 0).reshape(-1, self.pixels).sum(axis=1)
        return float(seen[seen > 0].mean() / len(self.mask))

    @property
    def band_edges(self) -> Array:
        """Even in sqrt(ell). A band starts at its edge; a patch cannot resolve narrow ones."""
        first, step = (10, 12) if self.patches else (2, 2)
        top = min(self.lmax, 3 * self.nside - 1) + 1
        edges = [first]
        for edge in np.round(np.linspace(first**0.5, top**0.5, _BANDS + 1) ** 2).astype(int):
            if edge >= edges[-1] + step:
                edges.append(int(edge))
        return np.array([*edges[:-1], top] if len(edges) > 1 else edges)

    def to_stored(self) -> tuple[dict[str, Array], dict[str, Any]]:
        facts = {"nside": self.nside, "lmax": self.lmax, "patches": self.patches}
        return {} if self.mask is None else {"mask": self.mask}, {"footprint": facts}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Array], facts: Mapping[str, Any]) -> Footprint:
        return cls(**facts["footprint"], mask=arrays.get("mask"))
