"""HEALPix FITS files: masks in, skies out."""

from collections.abc import Mapping
from pathlib import Path

import healpy as hp
import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.errors import InputError
from cmbhpc.store.files import atomically

RINGING = 1e-3  # how far a mask that was smoothed in harmonic space may overshoot


def read_mask(path: Path, nside: int, column: str = "") -> Floats:
    """NESTED weights at `nside`. UNSEEN and NaN count as masked.

    A mask of zeros and ones stays one: a larger pixel is kept only if all of it is.
    """
    values = _read_column(path, column)
    values = np.where(hp.mask_bad(values) | np.isnan(values), np.float32(0), values)
    if values.min() < -RINGING or values.max() > 1 + RINGING:
        raise InputError(
            f"{path} is not a mask: it runs from {values.min():g} to {values.max():g}, not 0 to 1"
        )
    values = values.clip(0, 1)
    pixels = 12 * nside**2
    if len(values) <= pixels:
        return np.repeat(values, pixels // len(values))
    children = values.reshape(pixels, -1)
    return np.asarray(
        children.min(axis=1) if np.isin(values, (0, 1)).all() else children.mean(axis=1)
    )


def _read_column(path: Path, column: str) -> Floats:
    """A galactic map in NESTED order. Where the columns differ, one must be named."""
    try:
        maps, cards = hp.read_map(path, field=None, nest=None, h=True, dtype=np.float32)
    except (OSError, ValueError, IndexError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a HEALPix FITS table: {error}") from None
    maps, header = np.atleast_2d(maps), {key: str(value).strip().upper() for key, value in cards}
    ordering, frame = header.get("ORDERING"), header.get("COORDSYS", "G")
    if ordering not in ("RING", "NESTED", "NEST"):
        raise InputError(f"{path} needs ORDERING = RING or NESTED in its header")
    if frame not in ("", "G", "GALACTIC", "UNKNOWN"):
        raise InputError(f"{path} has COORDSYS = {frame}: rotate it to galactic coordinates")
    if not hp.isnsideok(nside := hp.npix2nside(maps.shape[1]), nest=True):
        raise InputError(f"{path} has nside {nside}, which is not a power of two")
    names = [value for key, value in header.items() if key.startswith("TTYPE") and value != "PIXEL"]
    alike = all(np.array_equal(other, maps[0], equal_nan=True) for other in maps[1:])
    if column.upper() not in names and (column or not alike):
        raise InputError(
            f"set maps.mask_column to one of the columns of {path}: {', '.join(names)}"
        )
    values = maps[names.index(column.upper()) if column else 0]
    return np.asarray(hp.reorder(values, r2n=True) if ordering == "RING" else values)


def write_sky(path: Path, sky: Floats, header: Mapping[str, float | int | str]) -> None:
    """I, Q and U (3, pixels) in muK, NESTED. NaN marks what was not kept, and becomes UNSEEN."""
    with atomically(path) as partial:
        hp.write_map(
            partial,
            np.where(np.isnan(sky), np.float32(hp.UNSEEN), sky),
            nest=True,
            dtype=np.float32,
            coord="G",
            column_names=["I_STOKES", "Q_STOKES", "U_STOKES"],
            column_units="uK_CMB",
            extra_header=[("POLCCONV", "COSMO"), ("BAD_DATA", hp.UNSEEN), *header.items()],
        )
