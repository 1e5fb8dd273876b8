"""HEALPix FITS files: masks and skies."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import healpy as hp
import numpy as np
from astropy.io import fits

from cmbhpc.arrays import Floats
from cmbhpc.errors import InputError
from cmbhpc.store.files import atomically

RINGING = 1e-3  # how far a mask that was smoothed in harmonic space may overshoot
_STOKES = (
    r"(STOKES[_ -]?)?[IT]|[IT][_ -]?(STOKES|MAP)|TEMPERATURE",
    r"(STOKES[_ -]?)?Q|Q[_ -]?(STOKES|MAP|POLARI[SZ]ATION)",
    r"(STOKES[_ -]?)?U|U[_ -]?(STOKES|MAP|POLARI[SZ]ATION)",
)
_PREFIXES = {"": 1e6, "m": 1e3, "milli": 1e3} | dict.fromkeys(
    ("u", "mu", "micro", "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"), 1.0
)
_UNIT = f"({'|'.join(_PREFIXES)})k(?:elvin)?(?:cmb|thermo|thermodynamic)?"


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
    """Where the columns differ, one must be named."""
    table = _Table.read(path)
    alike = all(np.array_equal(other, table.maps[0], equal_nan=True) for other in table.maps[1:])
    if column.upper() not in table.names and (column or not alike):
        raise InputError(
            f"set maps.mask_column to one of the columns of {path}: {', '.join(table.names)}"
        )
    return table.nested(table.names.index(column.upper()) if column else 0)


def read_sky(
    path: str | os.PathLike[str], *, unit: str | None = None, columns: Sequence[str] | None = None
) -> Floats:
    """I, Q and U (3, pixels) in muK, NESTED, with HEALPix's sign of U and NaN for UNSEEN.

    `unit` is for columns that name none, and `columns` names I, Q and U if their names do not.
    """
    table = _Table.read(Path(path))
    chosen = _stokes_columns(table, columns)
    convention = table.header.get("POLCCONV") or table.header.get("POLCONV") or "COSMO"
    if convention.upper() not in ("COSMO", "IAU"):
        raise InputError(f"{path} has POLCCONV = {convention}, which is neither COSMO nor IAU")
    factors = np.array([_to_microkelvin(table, column, unit) for column in chosen], np.float32)
    factors[2] *= -1 if convention.upper() == "IAU" else 1
    maps = np.array([table.nested(column) for column in chosen])
    maps[hp.mask_bad(maps) | ~np.isfinite(maps)] = np.nan
    maps *= factors[:, None]
    return maps


def _stokes_columns(table: _Table, wanted: Sequence[str] | None) -> list[int]:
    if wanted:
        found = [[i for i, name in enumerate(table.names) if name == w.upper()] for w in wanted]
    else:
        found = [[i for i, n in enumerate(table.names) if re.fullmatch(p, n)] for p in _STOKES]
    if [len(each) for each in found] == [1, 1, 1] and len({each[0] for each in found}) == 3:
        return [each[0] for each in found]
    listed = f"{table.path} has the columns {', '.join(table.names)}"
    if len(table.names) < 3:
        raise InputError(f"{listed}, but a network needs I, Q and U")
    raise InputError(f"{listed}: say which are I, Q and U, as in --columns I Q U")


def _to_microkelvin(table: _Table, column: int, given: str | None) -> float:
    def factor(unit: str) -> float | None:
        found = re.fullmatch(_UNIT, re.sub(r"[\s_,{}()\[\]\\$-]", "", unit).lower())
        return _PREFIXES[found[1]] if found else None

    if given and not factor(given):
        raise InputError(f"--unit takes K, mK or muK, not {given!r}")
    name, stated = table.names[column], table.units[column]
    if stated.lower() in ("", "unknown", "none"):
        if not given:
            raise InputError(f"{table.path} names no unit for {name}: give --unit K, mK or muK")
        stated = given
    if not (scale := factor(stated)):
        raise InputError(
            f"{table.path} has {name} in {stated!r}: convert it to thermodynamic K, mK or muK"
        )
    if given and factor(given) != scale:
        raise InputError(f"{table.path} has {name} in {stated}, but --unit says {given}")
    return scale


@dataclass(frozen=True, eq=False)
class _Table:
    """The maps of a galactic HEALPix file, in its own order of pixels."""

    path: Path
    maps: Floats
    names: list[str]
    units: list[str]
    header: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> _Table:
        try:
            maps, cards = hp.read_map(path, field=None, nest=None, h=True, dtype=np.float32)
            cards = [*fits.getheader(path, 0).items(), *cards]
        except (OSError, ValueError, IndexError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a HEALPix FITS table: {error}") from None
        maps, header = np.atleast_2d(maps), {key: str(value).strip() for key, value in cards}
        if header.get("ORDERING", "").upper() not in ("RING", "NESTED", "NEST"):
            raise InputError(f"{path} needs ORDERING = RING or NESTED in its header")
        if (frame := header.get("COORDSYS", "G").upper()) not in ("", "G", "GALACTIC", "UNKNOWN"):
            raise InputError(f"{path} has COORDSYS = {frame}: rotate it to galactic coordinates")
        if not hp.isnsideok(nside := hp.npix2nside(maps.shape[1]), nest=True):
            raise InputError(f"{path} has nside {nside}, which is not a power of two")
        last = int(header["TFIELDS"])
        numbers = range(last - len(maps) + 1, last + 1)  # a partial sky starts with its pixels
        names = [header.get(f"TTYPE{number}", "").upper() for number in numbers]
        units = [header.get(f"TUNIT{number}") or header.get("BUNIT", "") for number in numbers]
        return cls(path, maps, names, units, header)

    def nested(self, column: int) -> Floats:
        values, rings = self.maps[column], self.header["ORDERING"].upper() == "RING"
        return np.asarray(hp.reorder(values, r2n=True) if rings else values)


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
