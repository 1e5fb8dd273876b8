"""The scalar Einstein-Boltzmann equations with a magnetic source, in the frame of the dark matter.

Thomson scattering makes them stiff. Instead of a tight-coupling approximation, each step is
implicit: the L-stable SDIRK method of order 4 (Hairer and Wanner, Solving ODEs II, section IV.6).
Its linear system is solved exactly, in a time linear in the number of multipoles: the hierarchies
are tridiagonal, and the rest is coupled only through two metric variables.

Arrays are (variables, lanes). A lane is one wavenumber with one initial condition, and the inner
loops run over lanes, which the compiler turns into vector instructions.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import njit

from cmbhpc.arrays import Floats

# Rows of the state. Photons F_l, polarisation E_l and neutrinos N_l follow, each from l = 0.
CURVATURE, CDM, BARYONS, VELOCITY, PHOTONS = range(5)
# Columns of the background table; each density is 8 pi G a^2 rho.
HUBBLE, RHO_C, RHO_B, RHO_G, RHO_N, OPACITY, SOUND = range(7)

_DIAGONAL = 0.25
_TIMES = np.array([1 / 4, 3 / 4, 11 / 20, 1 / 2, 1])
_STAGES = np.array(
    [
        [0, 0, 0, 0],
        [1 / 2, 0, 0, 0],
        [17 / 50, -1 / 25, 0, 0],
        [371 / 1360, -137 / 2720, 15 / 544, 0],
        [25 / 24, -49 / 48, 125 / 16, -85 / 12],
    ]
)
_OPTIONS: dict[str, Any] = {"cache": True, "error_model": "numpy", "fastmath": {"contract", "arcp"}}


def _compiled[F: Callable[..., Any]](function: F, inline: Any = "never") -> F:
    return cast(F, njit(inline=inline, **_OPTIONS)(function))


def _inlined[F: Callable[..., Any]](function: F) -> F:
    return _compiled(function, "always")


@_compiled
def _eliminate(
    y: Floats, slope: Floats, k: Floats, step: float, drag: float, t: float, polarised: bool
) -> None:
    """Make y_l + slope_l y_(l-1) the solution, from the last multipole down to l = 3."""
    last = len(y) - 1
    lower = last / (last - 2) if polarised else 1.0
    inverse = 1 / (1 + drag + step * (last + (3 if polarised else 1)) / t)
    for i in range(len(k)):
        y[last, i] *= inverse
        slope[last, i] = step * k[i] * lower * inverse
    for ell in range(last - 1, 2, -1):
        lower = step * ell / (2 * ell + 1)
        upper = step * ((ell + 3) * (ell - 1) / (ell + 1) if polarised else ell + 1) / (2 * ell + 1)
        here, above, slope_here, slope_above = y[ell], y[ell + 1], slope[ell], slope[ell + 1]
        for i in range(len(k)):
            inverse = 1 / (1 + drag + upper * k[i] * slope_above[i])
            here[i] = (here[i] - upper * k[i] * above[i]) * inverse
            slope_here[i] = lower * k[i] * inverse


@_compiled
def _substitute(y: Floats, slope: Floats) -> None:
    for ell in range(3, len(y)):
        here, below, slope_here = y[ell], y[ell - 1], slope[ell]
        for i in range(y.shape[1]):
            here[i] += slope_here[i] * below[i]


@_inlined
def _constraints(state: Any, field: Any, k: float, medium: Any) -> tuple[float, float, float]:
    """Einstein's constraints: the expansion z, the shear s and the Weyl potential."""
    curvature, cdm, baryons, velocity, f0, f1, f2, _, n0, n1, n2 = state
    hubble, rho_c, rho_b, rho_g, rho_n, _, _ = medium
    density = rho_c * cdm + rho_b * baryons + rho_g * (f0 + field[0]) + rho_n * n0
    flux = rho_b * velocity + rho_g * f1 + rho_n * n1
    stress = rho_g * (f2 + field[1]) + rho_n * n2
    z = (density / (2 * k) + curvature) / hubble
    return z, z + 1.5 * flux / k**2, -(density + 3 * hubble * flux / k + stress) / (2 * k**2)


@_inlined
def _respond(
    given: Any, field: Any, z: float, s: float, k: float, step: float, slopes: Any, medium: Any
) -> Any:
    """The implicit step of everything up to l = 2, for a metric (z, s) that is taken as known."""
    curvature, cdm, baryons, velocity, f0, f1, f2, e2, n0, n1, n2 = given
    hubble, _, rho_b, rho_g, rho_n, opacity, sound = medium
    ck, drag, inertia = step * k, step * opacity, rho_g / rho_b

    e_inverse = 1 / (1 + 0.4 * drag + ck * slopes[1] / 3)
    f_inverse = 1 / (1 + drag * (0.9 - 0.06 * drag * e_inverse) + 0.6 * ck * slopes[0])
    f2 = (f2 + 8 / 15 * ck * s + 0.6 * drag * e2 * e_inverse) * f_inverse
    f0, baryons = f0 - 4 / 3 * ck * z, baryons - ck * z
    free = 1 + step * hubble + sound * ck**2
    v_inverse = 1 / (free + 4 / 3 * inertia * drag)
    lorentz = inertia * ck * (field[0] - 2 * field[1]) / 3
    velocity = (velocity + sound * ck * baryons + lorentz) * v_inverse
    f1 = (f1 + ck * (f0 - 2 * f2) / 3 + 4 / 3 * drag * velocity) * (
        1 / (1 + drag * free * v_inverse + ck**2 * (1 + 0.8 * f_inverse) / 3)
    )
    f0, f2 = f0 - ck * f1, f2 + 0.4 * ck * f_inverse * f1
    velocity += inertia * drag * v_inverse * f1

    n_inverse = 1 / (1 + 0.6 * ck * slopes[2])
    n0, n2 = n0 - 4 / 3 * ck * z, (n2 + 8 / 15 * ck * s) * n_inverse
    n1 = (n1 + ck * (n0 - 2 * n2) / 3) * (1 / (1 + ck**2 * (1 + 0.8 * n_inverse) / 3))
    return (
        curvature + step * (rho_b * velocity + rho_g * f1 + rho_n * n1) / 2,
        cdm - ck * z,
        baryons - ck * velocity,
        velocity,
        f0,
        f1,
        f2,
        (e2 + 0.1 * drag * f2) * e_inverse,
        n0 - ck * n1,
        n1,
        n2 + 0.4 * ck * n_inverse * n1,
    )


@_inlined
def _lane(core: Floats, i: int) -> Any:
    """As a tuple, which stays in registers."""
    matter = (core[0, i], core[1, i], core[2, i], core[3, i])
    photons = (core[4, i], core[5, i], core[6, i], core[7, i])
    return matter + photons + (core[8, i], core[9, i], core[10, i])


@_compiled
def _solve_core(core: Floats, step: float, medium: Any) -> None:
    """Rows 0 to 10 are the variables up to l = 2; then k, the field's D and P, and the slopes."""
    nothing = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    no_field = (0.0, 0.0)
    for i in range(core.shape[1]):
        given, k, field = _lane(core, i), core[11, i], (core[12, i], core[13, i])
        slopes = (core[14, i], core[15, i], core[16, i])
        # The metric that the response implies is affine in the metric that was assumed.
        flat = _respond(given, field, 0.0, 0.0, k, step, slopes, medium)
        z0, s0, _ = _constraints(flat, field, k, medium)
        by_z = _respond(nothing, no_field, 1.0, 0.0, k, step, slopes, medium)
        zz, sz, _ = _constraints(by_z, no_field, k, medium)
        by_s = _respond(nothing, no_field, 0.0, 1.0, k, step, slopes, medium)
        zs, ss, _ = _constraints(by_s, no_field, k, medium)
        inverse = 1 / ((1 - zz) * (1 - ss) - zs * sz)
        z, s = ((1 - ss) * z0 + zs * s0) * inverse, (sz * z0 + (1 - zz) * s0) * inverse
        for row in range(11):
            core[row, i] = flat[row] + z * by_z[row] + s * by_s[row]


@_compiled
def _medium(log_times: Floats, background: Floats, t: float) -> Any:
    place = (math.log(t) - log_times[0]) / (log_times[1] - log_times[0])
    row = min(max(int(place), 0), len(log_times) - 2)
    b = background[row] + (place - row) * (background[row + 1] - background[row])
    return b[HUBBLE], b[RHO_C], b[RHO_B], b[RHO_G], b[RHO_N], b[OPACITY], b[SOUND]


@_compiled
def _solve_stage(
    y: Floats, slope: Floats, core: Floats, rows: Any, step: float, t: float, medium: Any
) -> None:
    """Replace y by the solution of new = y + step * new'."""
    k, starts = core[11], (PHOTONS, rows[7] - 2, rows[8], len(y))
    for kind in range(3):
        part, slopes = y[starts[kind] : starts[kind + 1]], slope[starts[kind] : starts[kind + 1]]
        _eliminate(part, slopes, k, step, step * medium[OPACITY] * (kind < 2), t, kind == 1)
        for i in range(len(k)):
            part[2, i] -= step * k[i] * (1 / 3 if kind == 1 else 0.6) * part[3, i]
            core[14 + kind, i] = slopes[3, i]
    for row in range(11):
        for i in range(len(k)):
            core[row, i] = y[rows[row], i]
    _solve_core(core, step, medium)
    for row in range(11):
        for i in range(len(k)):
            y[rows[row], i] = core[row, i]
    for kind in range(3):
        _substitute(y[starts[kind] : starts[kind + 1]], slope[starts[kind] : starts[kind + 1]])


@_compiled
def evolve(
    y: Floats,
    k: Floats,
    field: Floats,
    photon_multipoles: int,
    times: Floats,
    steps: Any,
    log_times: Floats,
    background: Floats,
) -> Floats:
    """Advance y from `times[0]`, in `steps[n]` steps to `times[n + 1]`.

    `field` (2, lanes) is the field's density and stress over the photons' density. Returns
    an array (4, len(steps), lanes): F_0 / 4 + 2 W - K / k, v_b + s, Z and W.
    """
    e, n = PHOTONS + photon_multipoles + 1, PHOTONS + 2 * photon_multipoles + 2
    rows = np.array([0, 1, 2, 3, PHOTONS, PHOTONS + 1, PHOTONS + 2, e + 2, n, n + 1, n + 2])
    core, slope = np.zeros((17, len(k))), np.zeros_like(y)
    for i in range(len(k)):
        core[11, i], core[12, i], core[13, i] = k[i], field[0, i], field[1, i]
    state, old, changes = y.reshape(-1), np.empty(y.size), np.zeros((4, y.size))
    outputs = np.empty((4, len(steps), len(k)))
    for node in range(len(steps)):
        h = (times[node + 1] - times[node]) / steps[node]
        for substep in range(steps[node]):
            for j in range(y.size):
                old[j] = state[j]
            for stage in range(5):
                a, b, c, d = _STAGES[stage]
                for j in range(y.size):
                    state[j] = old[j] + (
                        a * changes[0, j]
                        + b * changes[1, j]
                        + c * changes[2, j]
                        + d * changes[3, j]
                    )
                if stage < 4:
                    for j in range(y.size):
                        changes[stage, j] = state[j]
                t = times[node] + h * (substep + _TIMES[stage])
                medium = _medium(log_times, background, t)
                _solve_stage(y, slope, core, rows, _DIAGONAL * h, t, medium)
                if stage < 4:
                    for j in range(y.size):
                        changes[stage, j] = (state[j] - changes[stage, j]) / _DIAGONAL
        for i in range(len(k)):
            _, s, weyl = _constraints(_lane(core, i), (field[0, i], field[1, i]), k[i], medium)
            outputs[0, node, i] = y[PHOTONS, i] / 4 + 2 * weyl - y[CURVATURE, i] / k[i]
            outputs[1, node, i] = y[VELOCITY, i] + s
            outputs[2, node, i] = 0.1 * y[PHOTONS + 2, i] + 0.6 * y[e + 2, i]
            outputs[3, node, i] = weyl
    return outputs
