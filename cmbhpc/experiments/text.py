"""Tables of numbers in text files."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cmbhpc.arrays import Floats
from cmbhpc.errors import InputError

_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])d(?=[+-]?\d)")
_BRACKETS = re.compile(r"\[[^]]*]|\([^)]*\)")


class Table(NamedTuple):
    """`names` are in lower case, and none without a header; `preamble` precedes the numbers."""

    names: list[str]
    rows: Floats
    preamble: str


def _fields(line: str) -> list[str]:
    # Where semicolons or tabs part the fields, a comma is a decimal mark, and float refuses it.
    parted = line.replace(";", " ") if re.search(r"[;\t]", line) else line.replace(",", " ")
    return parted.replace('"', " ").lower().split()


def read_table(path: Path) -> Table:
    """The header is the last line before the numbers that has one word for each column.

    Words in brackets, such as units, do not count.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text") from None
    titles: list[str] = []
    rows: list[list[float]] = []
    for number, line in enumerate(lines, start=1):
        fields = _fields(line.partition("#")[0])
        if not fields or not (rows or re.fullmatch(r"[-+.,]*\d[-+.,\ded]*|nan", fields[0])):
            if not rows:
                titles.append(line)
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
    headers = (
        _fields(_BRACKETS.sub(" ", line).lstrip("#% \t").partition("#")[0]) for line in titles
    )
    names = [words for words in headers if len(words) == len(rows[0])]
    names.sort(key=lambda words: len({*words}) == len(words))  # a row of units repeats itself
    return Table(names[-1] if names else [], table, "\n".join(titles))
