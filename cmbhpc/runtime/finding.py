"""What a check of `cmbhpc doctor` reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """Anything but `ok` says how to mend it."""

    level: Literal["ok", "warning", "problem"]
    text: str
