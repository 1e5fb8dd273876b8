"""A Gaussian sky as an instrument sees it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cmbhpc.arrays import Floats
from cmbhpc.errors import InputError
from cmbhpc.sky import windows
from cmbhpc.sky.harmonics import covariance_root, draw_alm, synthesise
from cmbhpc.sky.pixels import PATCHES, check_nside, patch_slice
from cmbhpc.spectra import ARCMIN, Spectra


def simulate_sky(
    spectra: Spectra,
    *,
    nside: int,
    seed: int | np.random.SeedSequence,
    lmax: int | None = None,
    beam: float = 0.0,
    pixel_window: bool = False,
    noise: float | tuple[float, float] = 0.0,
    mask: ArrayLike | None = None,
    patches: Sequence[int] | None = None,
) -> Floats:
    """I, Q and U in muK, as a float32 array (3, 12 nside^2) in NESTED order.

    Parameters
    ----------
    lmax
        The band limit: by default 3 nside - 1, or the end of the spectra if that comes first.
    beam
        The full width at half maximum of a Gaussian beam, in arcmin.
    noise
        White noise in muK arcmin, as (I, Q and U). One number is for I, with sqrt(2) times as much
        in Q and U.
    mask
        NESTED weights from 0 to 1, which multiply signal and noise.
    patches
        Numbers from 0 to 47. The result is then (patches, 3, nside^2 / 4): those parts of the
        sky that the same seed gives whole.
    """
    check_nside(nside)
    lmax = min(3 * nside - 1, int(spectra.ell[-1])) if lmax is None else lmax
    levels = np.array([noise, 2**0.5 * noise] if isinstance(noise, int | float) else noise, float)
    if levels.shape != (2,) or not all(0 <= value < np.inf for value in (beam, *levels)):
        raise InputError("beam must be one number and noise one or two, finite and not negative")
    if lmax < 2:
        raise InputError(f"lmax must be at least 2, not {lmax}")
    if patches is not None and not (nside > 1 and len(patches) and {*patches} <= {*range(PATCHES)}):
        raise InputError(f"patches are numbers from 0 to {PATCHES - 1}, and need nside 2 or more")
    weights = None if mask is None else _checked_mask(mask, nside)

    window = windows.gaussian_beam(beam, lmax)
    if pixel_window:
        window = window * windows.pixel_window(nside, lmax)
    root = covariance_root(spectra, lmax) * window[[0, 1, 1, 1]]
    sky = synthesise(draw_alm(root, _stream(seed, 0)), nside, patches)

    whole = {0: slice(0, 12)} if nside == 1 else {p: patch_slice(nside, p) for p in range(PATCHES)}
    numbers = list(whole) if patches is None else patches
    parts = sky.reshape(3, len(numbers), -1).swapaxes(0, 1)
    sigma = levels[[0, 1, 1], None] * ARCMIN / np.sqrt(np.pi / 3) * nside
    for patch, part in zip(numbers, parts, strict=True):
        if sigma.any():
            draws = _stream(seed, 1 + patch).standard_normal(part.shape, dtype=np.float32)
            part += sigma.astype(np.float32) * draws
        if weights is not None:
            part *= weights[whole[patch]]
    return sky if patches is None else parts


def _stream(seed: int | np.random.SeedSequence, number: int) -> np.random.Generator:
    """One for the signal and one for each patch's noise. `spawn` would change the caller's seed."""
    root = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
    child = np.random.SeedSequence(root.entropy, spawn_key=(*root.spawn_key, int(number)))
    return np.random.Generator(np.random.SFC64(child))


def _checked_mask(mask: ArrayLike, nside: int) -> Floats:
    weights = np.asarray(mask, dtype=np.float32)
    if weights.shape != (12 * nside**2,) or not (weights.min() >= 0 and weights.max() <= 1):
        raise InputError(f"the mask must be {12 * nside**2} weights from 0 to 1, in NESTED order")
    return weights
