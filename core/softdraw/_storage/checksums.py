"""Record the size and checksum of saved files, and verify them before anything reads the files."""

import hashlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from softdraw._base.errors import InputError


def describe_file(path: Path) -> dict[str, Any]:
    """Return a file's size and SHA-256, as JSON values."""
    with path.open("rb") as file:
        return {"bytes": path.stat().st_size, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def file_names(folder: Path) -> list[str]:
    """List the files under `folder`, at any depth, by their relative names with forward slashes."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def describe_files(folder: Path, *, ignore: Collection[str] = ()) -> dict[str, dict[str, Any]]:
    """Return `describe_file` for every file under `folder`, by relative name."""
    return {name: describe_file(folder / name) for name in file_names(folder) if name not in ignore}


def verify_files(folder: Path, described: Any, *, checksums: bool = True) -> None:
    """Raise InputError unless every file that `describe_files` listed is unchanged. Other files are not looked at.

    `described` comes from a file, so it may hold anything. With `checksums=False` only the sizes are compared.
    """
    if not isinstance(described, dict) or not all(_is_record(*item) for item in described.items()):
        raise InputError(f"the list of files in {folder} is damaged")
    for name, record in described.items():
        path = folder / name
        if not path.is_file():
            raise InputError(f"{path} is missing")
        if (size := path.stat().st_size) != record["bytes"]:
            raise InputError(f"{path} is damaged: it has {size} bytes, but was saved with {record['bytes']}")
        if checksums and describe_file(path)["sha256"] != record["sha256"]:
            raise InputError(f"{path} is damaged: its checksum has changed since it was saved")


def _is_record(name: Any, record: Any) -> bool:
    if not (isinstance(name, str) and isinstance(record, dict) and {"bytes", "sha256"} <= record.keys()):
        return False
    return not any(path.anchor or ".." in path.parts for path in (PurePosixPath(name), PureWindowsPath(name)))
