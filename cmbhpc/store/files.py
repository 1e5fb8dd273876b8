"""Files that appear whole or not at all, and their checksums."""

import errno
import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cmbhpc.errors import StoreError

PARTIAL = ".partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write, which replaces `path` if the block succeeds."""
    # A name that no other writer has, on this node or another.
    partial = path.with_name(f".{path.name}.{secrets.token_hex(6)}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise StoreError(
            f"no room for {path} ({error.strerror}). Earlier work is intact: free some disk or"
            " quota, and the same command resumes"
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path, pattern: str = "**/*") -> None:
    """What killed writers left of the files that match. Nobody may be writing those now."""
    parents, _, name = pattern.rpartition("/")
    for leftover in folder.glob(str(Path(parents, f".{name}.*{PARTIAL}"))):
        leftover.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomically(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise StoreError(f"{path} is damaged: {error}") from None


def nearest_folder(path: Path) -> Path:
    """The folder, or the first of its parents that exists."""
    return next(each for each in (path, *path.parents) if each.exists())


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(nearest_folder(folder)).free


def in_bytes(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def check_format(path: Path, found: object, readable: int) -> None:
    if found != readable:
        raise StoreError(
            f"{path} has format version {found}, but this cmbhpc reads {readable}: upgrade cmbhpc"
        )


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
