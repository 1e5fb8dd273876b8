"""Tables of numbers in text files, and the spectra in them."""

import os
import re
from pathlib import Path

import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.errors import InputError
from cmbhpc.spectra import KINDS, Spectra

_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])d(?=[+-]?\d)")


def _fields(line: str) -> list[str]:
    # Where semicolons or tabs part the fields, a comma is a decimal mark, and float refuses it.
    parted = line.replace(";", " ") if re.search(r"[;\t]", line) else line.replace(",", " ")
    return parted.replace('"', " ").lower().split()


def read_table(path: Path) -> tuple[list[str], Floats]:
    """The column names in lower case (none without a header), and the rows.

    The header is the last line before the numbers that has one word for each column.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    titles: list[list[str]] = []
    rows: list[list[float]] = []
    for number, line in enumerate(lines, start=1):
        content, _, comment = line.partition("#")
        fields = _fields(content)
        if not fields or not (rows or re.fullmatch(r"[-+.,\d][-+.,\ded]*", fields[0])):
            if not rows:
                titles.append(fields or _fields(comment))
            continue
        try:
            rows.append([float(_FORTRAN_EXPONENT.sub("e", field)) for field in fields])
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        if len(rows[-1]) != len(rows[0]):
            raise InputError(
                f"{path}, line {number}: {len(rows[-1])} columns, where the first row has"
                f" {len(rows[0])}"
            )
    if not rows:
        raise InputError(f"{path} holds no rows of numbers")
    table = np.array(rows)
    if not np.isfinite(table).all():
        row = np.argwhere(~np.isfinite(table))[0, 0] + 1
        raise InputError(f"{path}: row {row} of the numbers holds NaN or infinity")
    return next((words for words in reversed(titles) if len(words) == len(rows[0])), []), table


def read_spectra(path: str | os.PathLike[str]) -> Spectra:
    """Read D_ell in muK^2 from a file whose header names its columns, as CAMB's and Planck's do."""
    names, table = read_table(Path(path))
    columns = dict(zip(("l" if name == "ell" else name for name in names), table.T, strict=False))
    if len(columns) < len(names) or not {"l", *KINDS} <= columns.keys():
        raise InputError(
            f"{path} needs a header that names the columns L, TT, TE and EE, once each;"
            f" it has {' '.join(names) or 'none'}"
        )
    ell = columns["l"].astype(int)
    if np.any(ell != columns["l"]) or np.any(np.diff(ell) <= 0):
        raise InputError(f"{path}: L must be whole numbers that rise")
    # The first peak is near 6e3 muK^2. C_ell, K^2 and dimensionless files are far from that.
    peak = columns["tt"][(ell >= 100) & (ell <= 400)]
    if peak.size and not 1e2 < peak.max() < 1e6:
        raise InputError(
            f"{path}: TT peaks at {peak.max():.3g}, so this is not"
            " D_ell = ell (ell + 1) C_ell / 2 pi in muK^2"
        )
    return Spectra(ell, columns["tt"], columns["te"], columns["ee"], columns.get("bb"))
