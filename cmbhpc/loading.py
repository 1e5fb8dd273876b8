"""Open a trained model."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cmbhpc.arrays import Array
from cmbhpc.errors import InputError
from cmbhpc.models.emulator import Emulator
from cmbhpc.models.templates import Templates
from cmbhpc.store.tensors import MODEL_FILE, load_tensors

if TYPE_CHECKING:
    from cmbhpc.models.cvae import Cvae


def load(folder: str | os.PathLike[str]) -> "Emulator | Templates | Cvae":
    """The model in a folder such as `runs/quick/models/emulator`."""
    arrays, facts = _read(Path(folder))
    if facts["model"] == "emulator":
        return Emulator.from_stored(arrays, facts)
    if facts["model"] == "templates":
        return Templates.from_stored(arrays, facts)
    from cmbhpc.models.cvae import Cvae

    return Cvae.from_stored(arrays, facts)


def load_emulator(folder: Path) -> Emulator:
    return Emulator.from_stored(*_read(folder))


def load_templates(folder: Path) -> Templates:
    return Templates.from_stored(*_read(folder))


def load_cvae(folder: Path) -> "Cvae":
    from cmbhpc.models.cvae import Cvae

    return Cvae.from_stored(*_read(folder))


def _read(folder: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    if not (folder / MODEL_FILE).is_file():
        raise InputError(
            f"{folder} holds no trained model (no {MODEL_FILE});"
            " those of a run are in its folder models/"
        )
    return load_tensors(folder / MODEL_FILE)
