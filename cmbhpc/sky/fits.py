"""HEALPix FITS files: masks in, skies out."""

from collections.abc import Mapping
from pathlib import Path

import healpy as hp
import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.errors import InputError
from cmbhpc.store.files import atomically


def read_mask(path: Path, nside: int) -> Floats:
    """The first column as NESTED weights at `nside`. UNSEEN and NaN count as masked.

    A mask of zeros and ones stays one: a larger pixel is kept only if all of it is.
    """
    try:
        values, cards = hp.read_map(path, nest=True, h=True, dtype=np.float32)
    except (OSError, ValueError, IndexError, TypeError) as error:
        raise InputError(f"{path} is not a HEALPix FITS map: {error}") from None
    if str(dict(cards).get("ORDERING", "")).strip() not in ("RING", "NESTED"):
        raise InputError(f"{path} needs ORDERING = RING or NESTED in its header")
    values = np.where(hp.mask_bad(values) | np.isnan(values), np.float32(0), values)
    if values.min() < 0 or values.max() > 1:
        raise InputError(
            f"{path} is not a mask: it runs from {values.min():g} to {values.max():g}, not 0 to 1"
        )
    pixels = 12 * nside**2
    if len(values) <= pixels:
        return np.repeat(values, pixels // len(values))
    children = values.reshape(pixels, -1)
    return np.asarray(
        children.min(axis=1) if np.isin(values, (0, 1)).all() else children.mean(axis=1)
    )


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
