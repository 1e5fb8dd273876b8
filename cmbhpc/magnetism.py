"""The parameters of a sky with a primordial magnetic field, its modes, and how they scale."""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from cmbhpc.box import Box
from cmbhpc.errors import InputError, nearest
from cmbhpc.parameters import PARAMETERS, check_name

PRIMARY = "primary"
MODES = ("passive_scalar", "passive_tensor", "compensated_scalar", "compensated_vector")
_LETTERS = {"s": MODES[2:3], "v": MODES[3:], "p": MODES[:2]}

# name: (the value of the paper or of MagCAMB's examples, the range in which the modes are tested)
_PARAMETERS = {
    "ombh2": (0.0224, 0.005, 0.05),
    "omch2": (0.12, 0.05, 0.5),
    **{name: PARAMETERS[name][:3] for name in ("As", "B1Mpc", "beta")},
    "H0": (67.556, 50.0, 90.0),
    "tau": (0.0543, 0.01, 0.15),
    "ns": (0.9665, 0.7, 1.2),
    **{name: PARAMETERS[name][:3] for name in ("nB", "YHe")},
    "nnu": (3.046, 2.0, 5.0),
}
FIDUCIAL = {name: values[0] for name, values in _PARAMETERS.items()}
FIELD_ONLY = ("B1Mpc", "beta")  # they scale the modes, and change no shape
PRIMARY_ONLY = ("As", "ns")
UNITS = dict.fromkeys(FIDUCIAL, "") | {"B1Mpc": "nG", "H0": "km/s/Mpc"}


def check_parameter(name: str, value: float) -> None:
    check_name(name, _PARAMETERS)
    _, low, high = _PARAMETERS[name]
    if not isinstance(value, Real):
        raise InputError(f"{name} must be one number, not {value!r}")
    if name == "nB" and not low < value < high:
        raise InputError(
            f"nB = {value:g} must lie between -3 and -1.5: below, the field's energy diverges on"
            " large scales; above, its stresses depend on a damping scale, which is not modelled"
        )
    if not low <= value <= high:
        raise InputError(
            f"{name} = {value:g} is outside [{low:g}, {high:g}]{' ' * bool(UNITS[name])}"
            f"{UNITS[name]}, the range in which the magnetic modes have been checked"
        )


def family_box(box: Box, family: str) -> Box:
    """The parameters on which the shapes of the family `primary` or `modes` depend."""
    return box.without(*FIELD_ONLY, *(() if family == PRIMARY else PRIMARY_ONLY))


def parse_modes(modes: str | Iterable[str]) -> tuple[str, ...]:
    """Names of modes, from a list of them or from a set's name in the paper's table A1.

    In a set's name, `prim` is the primary spectrum, `s` the compensated scalar mode, `v` the
    vector mode and `p` both passive modes; `full` is `prim-svp`.
    """
    known = (PRIMARY, *MODES)
    chosen: set[str] = set()
    for name in [modes] if isinstance(modes, str) else modes:
        if name in known:
            chosen.add(name)
        elif found := re.fullmatch(r"(prim)|(prim-)?([svp]+)", name.replace("full", "prim-svp")):
            chosen |= {mode for letter in found[3] or "" for mode in _LETTERS[letter]}
            chosen |= {PRIMARY} if found[1] or found[2] else set()
        else:
            hint = nearest(name, [*known, "full", "prim-vp", "svp"])
            raise InputError(f"unknown mode or set of modes {name!r}; did you mean {hint!r}?")
    if not chosen:
        raise InputError("choose at least one mode")
    return tuple(mode for mode in known if mode in chosen)


def mode_weights(cosmology: Mapping[str, Any]) -> dict[str, Any]:
    """Every mode grows as B^4. The passive ones also grow until neutrinos decouple."""
    neutrinos = 7 / 8 * (4 / 11) ** (4 / 3) * cosmology["nnu"]
    r_nu = neutrinos / (1 + neutrinos)
    growth = (1 - r_nu) * (cosmology["beta"] * math.log(10) + 5 / (8 * r_nu) - 1)
    compensated = cosmology["B1Mpc"] ** 4
    return {mode: compensated * (growth**2 if "passive" in mode else 1.0) for mode in MODES}
