"""Angular power spectra, in the one convention that the whole package uses."""

from dataclasses import dataclass

import numpy as np

from cmbhpc.arrays import Array, Floats

KINDS = ("tt", "te", "ee")


@dataclass(frozen=True, eq=False)
class Spectra:
    """D_ell = ell (ell + 1) C_ell / 2 pi in muK^2, with ell on the last axis.

    Leading axes, if any, run over cosmologies.
    """

    ell: Array
    tt: Floats
    te: Floats
    ee: Floats
    bb: Floats | None = None

    def stacked(self) -> Floats:
        """TT, TE and EE as one array of shape (..., 3, ell)."""
        return np.stack([self.tt, self.te, self.ee], axis=-2)

    @classmethod
    def from_stacked(cls, ell: Array, stacked: Floats) -> "Spectra":
        """The inverse of `stacked`."""
        return cls(ell, stacked[..., 0, :], stacked[..., 1, :], stacked[..., 2, :])


def dl_over_cl(ell: Array) -> Floats:
    """The factor that turns C_ell into D_ell."""
    return np.asarray(ell * (ell + 1.0) / (2 * np.pi))


def knox_variance(ell: Array, stacked: Floats) -> Floats:
    """Full-sky variance of TT, TE and EE at each multipole (Knox 1995, Phys. Rev. D 52, 4307).

    `stacked` has shape (..., 3, ell), and includes any noise power.
    """
    tt, te, ee = np.moveaxis(stacked, -2, 0)
    return np.asarray(np.stack([2 * tt**2, tt * ee + te**2, 2 * ee**2], axis=-2) / (2 * ell + 1))
