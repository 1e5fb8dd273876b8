"""What smooths a sky: the beam and the pixels. Each window is (2, ell), for I and for Q and U."""

from functools import lru_cache

import numpy as np
from ducc0.healpix import Healpix_Base
from scipy.special import roots_legendre

from cmbhpc.arrays import Floats
from cmbhpc.spectra import ARCMIN

_NODES = 6  # Gauss-Legendre points along a pixel's side
_SAMPLED_PIXELS = 4096
_SEPARATIONS = 1000
_FINE_NSIDE = 2**29


def smoothing(nside: int, lmax: int, beam: float, by_pixels: bool) -> Floats:
    return gaussian_beam(beam, lmax) * (pixel_window(nside, lmax) if by_pixels else 1.0)


def gaussian_beam(fwhm: float, lmax: int) -> Floats:
    """`fwhm` in arcmin (Challinor et al. 2000, Phys. Rev. D 62, 123002)."""
    ell, spin = np.arange(lmax + 1), np.array([[0], [2]])
    return np.asarray(
        np.exp(-(ell * (ell + 1) - spin**2) * (fwhm * ARCMIN) ** 2 / (16 * np.log(2)))
    )


@lru_cache(maxsize=4)
def pixel_window(nside: int, lmax: int) -> Floats:
    """Computed, because HEALPix's tables would have to be downloaded.

    Its square is the mean of Wigner's d^l_00 or d^l_22 over all pairs of points in one pixel.
    """
    cosines, weights = _separations(nside)
    squares = np.ones((2, lmax + 1))
    for row, spin in enumerate((0, 2)):
        below, here = np.zeros_like(cosines), ((1 + cosines) / 2) ** spin
        for ell in range(spin, lmax + 1):
            squares[row, ell] = weights @ here
            m = spin**2 / max(ell * (ell + 1), 1)
            lower = (ell**2 - spin**2) / max(ell, 1)
            upper = ((ell + 1) ** 2 - spin**2) / (ell + 1)
            below, here = here, ((2 * ell + 1) * (cosines - m) * here - lower * below) / upper
    return np.sqrt(np.maximum(squares, 0.0))


def _separations(nside: int) -> tuple[Floats, Floats]:
    """The distribution of the cosine between two points of a pixel, over all the pixels."""
    # Faces 0 and 4 stand for the eight polar and the four equatorial ones.
    side = min(nside, int(_SAMPLED_PIXELS**0.5))
    corner = (np.arange(side) * nside + nside // 2) // side
    nodes, node_weights = roots_legendre(_NODES)
    along = ((corner[:, None] + (nodes + 1) / 2) * (_FINE_NSIDE // nside)).astype(np.int64)
    face, x, y = np.broadcast_arrays(
        np.array([0, 4]).reshape(2, 1, 1, 1, 1), along[:, None, :, None], along[:, None, :]
    )
    fine = Healpix_Base(_FINE_NSIDE, "NEST")
    vectors = fine.pix2vec(fine.xyf2pix(np.stack([x, y, face], -1))).reshape(2, -1, _NODES**2, 3)
    chords = 2 - 2 * vectors @ vectors.swapaxes(-1, -2)
    in_pixel = np.outer(node_weights, node_weights).ravel()
    shares = np.array([2, 1]).reshape(2, 1, 1, 1) * np.outer(in_pixel, in_pixel)
    shares = np.broadcast_to(shares, chords.shape).ravel()
    # Narrow bins, each at the mean of its members, stand for millions of pairs.
    bins = (chords.clip(min=0) * (_SEPARATIONS / chords.max())).astype(int).ravel()
    weights, sums = np.bincount(bins, shares), np.bincount(bins, shares * chords.ravel())
    filled = weights > 0
    return 1 - sums[filled] / weights[filled] / 2, weights[filled] / weights.sum()
