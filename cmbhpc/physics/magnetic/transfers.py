"""From transfer functions at some multipoles to spectra at all of them."""

import numpy as np
from scipy.interpolate import make_interp_spline

from cmbhpc.arrays import Array, Floats

MICROKELVIN_SQUARED = 2.7255e6**2


def spectra_table(ell: Array, weighted: Floats, plain: Floats, lmax: int) -> Floats:
    """D_ell (TT, TE, EE, BB) in muK^2 for ell = 2 to `lmax`.

    Both arrays are transfers (T, E, B; ell; terms), and C_ell is the sum of their products.
    """
    pairs = ((0, 0), (0, 1), (1, 1), (2, 2))
    c_ell = np.array([np.einsum("lk,lk->l", weighted[x], plain[y]) for x, y in pairs])
    d_ell = c_ell * ell * (ell + 1.0) / (2 * np.pi) * MICROKELVIN_SQUARED
    tt, te, ee, bb = make_interp_spline(ell, d_ell, k=5, axis=1)(np.arange(2, lmax + 1))
    # Deep in the damping tail a spline may overshoot; the covariance must stay positive.
    tt, ee, bb = np.maximum([tt, ee, bb], 0.0)
    return np.array([tt, te.clip(-np.sqrt(tt * ee), np.sqrt(tt * ee)), ee, bb])
