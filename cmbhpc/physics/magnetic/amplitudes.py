"""Primordial spectra of the stresses of a Gaussian, non-helical field with P_B ~ k^nB."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import roots_jacobi, roots_legendre

from cmbhpc.arrays import Floats
from cmbhpc.errors import InputError

# B^2 / (8 pi rho_gamma) for 1 nG, in Gaussian units, with rho_gamma = a T^4 at 2.7255 K.
FIELD_OVER_PHOTONS = 1e-18 / (8 * math.pi * 7.565733e-15 * 2.7255**4)


class Integrals(NamedTuple):
    """Each stress has the dimensionless spectrum `stress_power` times its integral."""

    density: float
    cross: float
    stress: float
    vector: float
    tensor: float


# What MagCAMB 1.0 uses at nB = -2.9 (Zucca, Li and Pogosian 2017, arXiv:1611.00757).
MAGCAMB = Integrals(53.791, -60.440, 66.787, 26.296, 52.773 * 2 / 3)


def kernels(c1: Floats, c2: Floats, c3: Floats) -> Floats:
    """The five angular factors, from the cosines of k with p, k with k - p, and p with k - p."""
    squares, both, triple = c1**2 + c2**2, (c1 * c2) ** 2, c1 * c2 * c3
    return np.array(
        [
            1 + c3**2,
            2 - 3 * squares + 3 * triple - c3**2,
            4 - 3 * squares + 9 * both - 6 * triple + c3**2,
            1 - 2 * both + triple,
            (1 + squares + both) / 2,
        ]
    )


def integrals(nB: float, *, nodes: int = 40) -> Integrals:
    """The convolutions of the field with itself, over u = p / k and v = |k - p| / k.

    The half u < v is doubled. Gauss-Jacobi weights carry the pole u^(nB + 2) below u = 1/2, and
    the tail u^(2 nB + 2) above it, which is what diverges at nB = -3 and nB = -3/2.
    """

    def power_rule(exponent: float) -> tuple[Floats, Floats]:
        """Nodes and weights for the integral of y^exponent f(y) over [0, 1]."""
        x, weights = roots_jacobi(nodes, 0, exponent)
        return (x[:, None] + 1) / 2, weights[:, None] / 2 ** (exponent + 1)

    def total(u: Floats, gap: Floats, weights: Floats) -> Floats:
        v = u + gap
        c1, c2 = (1 - gap * (u + v)) / (2 * u), (1 + gap * (u + v)) / (2 * v)
        return np.asarray((kernels(c1, c2, (c1 - u) / v) * weights).sum(axis=(1, 2)))

    w, across = roots_legendre(nodes)
    y, along = power_rule(nB + 2)
    u = y / 2
    pole = total(u, 1 + u * (w - 1), along * across * (1 + u * w) ** (nB + 1) / 2 ** (nB + 3))
    y, along = power_rule(-2 * nB - 4)
    u, gap = 1 / (2 * y), (w + 1) / 2
    tail = total(u, gap, along * across * (1 + gap / u) ** (nB + 1) / 2 ** (2 * nB + 4))
    return Integrals(*(2 * (pole + tail)).tolist())


def normalised_integrals(nB: float, normalisation: str) -> Integrals:
    if normalisation == "derived":
        return integrals(nB)
    if normalisation != "magcamb":
        raise InputError(f'normalisation is "derived" or "magcamb", not {normalisation!r}')
    if nB != -2.9:
        raise InputError(f"MagCAMB's normalisation is known here for nB = -2.9 only, not {nB:g}")
    return MAGCAMB


def stress_power(k: Floats | float, nB: float) -> Floats:
    """N(k), k in 1 / Mpc, for a field of 1 nG when smoothed over 1 Mpc. It scales as B^4."""
    return np.asarray((FIELD_OVER_PHOTONS / math.gamma((nB + 3) / 2)) ** 2 * k ** (2 * nB + 6))
