"""From transfer functions at some multipoles to spectra at all of them."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline, make_interp_spline

from cmbhpc.arrays import Array, Floats
from cmbhpc.spectra import from_logs, make_positive, to_logs

MICROKELVIN_SQUARED = 2.7255e6**2
DENSE_STEP = 60


class Resolution(NamedTuple):
    """Spectra go to `lmax`, from wavenumbers that suit `accurate_to`; `accuracy` refines all."""

    lmax: int
    accurate_to: int
    accuracy: float = 1.0


def products(weighted: Floats, plain: Floats) -> Floats:
    """C_ell (TT, TE, EE, BB; ell) from two arrays of transfers (T, E, B; ell; terms)."""
    pairs = ((0, 0), (0, 1), (1, 1), (2, 2))
    return np.array([np.einsum("lk,lk->l", weighted[x], plain[y]) for x, y in pairs])


def spectra_table(ell: Array, c_ell: Floats, lmax: int) -> Floats:
    """D_ell in muK^2 for ell = 2 to `lmax`, from dimensionless `products` at some multipoles."""
    d_ell = c_ell * ell * (ell + 1.0) / (2 * np.pi) * MICROKELVIN_SQUARED
    every = np.arange(2, lmax + 1)
    dense = 1 + int(np.argmax(np.diff(ell, append=np.inf) > DENSE_STEP))
    table = make_interp_spline(ell[:dense], d_ell[:, :dense], k=5, axis=1)(every)
    if (tail := every > ell[dense - 1]).any():
        # A few far-spaced multipoles carry a smooth tail, which is nearly a power law.
        knots = slice(dense - 1, max(int(np.searchsorted(ell, lmax)) + 1, dense + 3))
        logs = CubicSpline(np.log(ell[knots]), to_logs(d_ell[:, knots]), axis=1)
        table[:, tail] = from_logs(logs(np.log(every[tail])))
    return make_positive(table)
