"""Named arrays and a JSON description in one safetensors file: models, checkpoints and chains."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cmbhpc.arrays import Array
from cmbhpc.errors import StoreError
from cmbhpc.store.files import check_format, write_bytes

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"


def array_checksum(arrays: Mapping[str, Array], facts: str = "") -> str:
    digest = hashlib.sha256(facts.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.require(array, requirements="C").data)
    return digest.hexdigest()


def save_tensors(path: Path, arrays: Mapping[str, Array], facts: Mapping[str, Any]) -> str:
    """Write atomically, and return the checksum of the content."""
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    text = json.dumps({"format_version": FORMAT_VERSION, **facts})
    checksum = array_checksum(contiguous, text)
    write_bytes(path, save(contiguous, metadata={"facts": text, "sha256": checksum}))
    return checksum


def peek(path: Path) -> tuple[dict[str, list[int]], dict[str, Any]]:
    """The arrays' shapes and the facts, without reading the arrays or checking anything."""
    try:
        with safe_open(path, "numpy") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
            return shapes, json.loads(file.metadata()["facts"])
    except SafetensorError, ValueError, KeyError:
        raise _damaged(path) from None


def _damaged(path: Path) -> StoreError:
    return StoreError(f"{path} is damaged: remove it, and run the command that made it again")


def load_tensors(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays and facts that `save_tensors` wrote, checked against their checksum."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        intact = array_checksum(arrays, metadata.get("facts", "")) == metadata.get("sha256")
    except SafetensorError, TypeError:  # the latter, if a dtype's name is damaged
        intact = False
    if not intact:
        raise _damaged(path)
    facts = json.loads(metadata["facts"])
    check_format(path, facts.pop("format_version"), FORMAT_VERSION)
    return arrays, facts
