"""Project sources on the sky with spherical Bessel functions (Seljak and Zaldarriaga 1996)."""

from functools import lru_cache

import numpy as np
from numba import njit

from cmbhpc.arrays import Array, Floats

TABLE_STEP = 0.4  # in x; cubic Hermite interpolation is then good to 1e-4


@lru_cache(maxsize=1)
def bessel_table(multipoles: tuple[int, ...], reach: int) -> Floats:
    """j_l(x) and j_l'(x), as (x, 2, l), from x = 0 to `reach`.

    The upward recurrence is unstable once l passes x, but only after j_l has fallen a
    millionfold; from there on it is taken as zero.
    """
    x = TABLE_STEP * np.arange(1, int(reach / TABLE_STEP) + 3)
    highest = x + 6 * np.cbrt(x) + 1.5
    table = np.zeros((len(x) + 1, 2, len(multipoles)), np.float32)
    columns = {ell: column for column, ell in enumerate(multipoles)}
    below, here = np.cos(x) / x, np.sin(x) / x
    for ell in range(1, multipoles[-1] + 1):
        done = int(np.searchsorted(highest, ell))
        x, highest, below, here = x[done:], highest[done:], below[done:], here[done:]
        below, here = here, (2 * ell - 1) / x * here - below
        if ell in columns:
            rows = table[len(table) - len(x) :, :, columns[ell]]
            rows[:, 0], rows[:, 1] = here, below - (ell + 1) / x * here
    return table


@njit(cache=True, fastmath=True)
def project(k: Floats, distances: Floats, sources: Floats, table: Array) -> Floats:
    """Sums over time of a j_l + b j_l' and of c j_l, at x = k * distance.

    `sources` is (k, times, initial conditions, 3), with a, b and c last and the quadrature's
    weights included. The result is (k, initial conditions, 2, l).
    """
    sums = np.zeros((len(k), sources.shape[2], 2, table.shape[2]), np.float32)
    for wave in range(len(k)):
        for time in range(len(distances)):
            place = k[wave] * distances[time] / TABLE_STEP
            row = int(place)
            u = place - row
            v = 1 - u
            # Hermite weights of j and j' at the two nodes, for the value and for the derivative.
            w0, w1 = v * v * (1 + 2 * u), TABLE_STEP * u * v * v
            w2, w3 = u * u * (1 + 2 * v), -TABLE_STEP * u * u * v
            d0, d1, d3 = -6 * u * v / TABLE_STEP, v * (1 - 3 * u), u * (1 - 3 * v)
            j0, s0, j1, s1 = table[row, 0], table[row, 1], table[row + 1, 0], table[row + 1, 1]
            for condition in range(sources.shape[2]):
                a, b, c = sources[wave, time, condition]
                t0, t1 = np.float32(a * w0 + b * d0), np.float32(a * w1 + b * d1)
                t2, t3 = np.float32(a * w2 - b * d0), np.float32(a * w3 + b * d3)
                e0, e1 = np.float32(c * w0), np.float32(c * w1)
                e2, e3 = np.float32(c * w2), np.float32(c * w3)
                first, second = sums[wave, condition, 0], sums[wave, condition, 1]
                for ell in range(table.shape[2]):
                    first[ell] += t0 * j0[ell] + t1 * s0[ell] + t2 * j1[ell] + t3 * s1[ell]
                    second[ell] += e0 * j0[ell] + e1 * s0[ell] + e2 * j1[ell] + e3 * s1[ell]
    return sums
