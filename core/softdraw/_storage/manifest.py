"""softdraw.json: the one file that says which data folder is current, and what is in it."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from softdraw._base.errors import InputError

FORMAT = 3
MANIFEST = "softdraw.json"
SHARDS = "shards.json"
DATA_NAME = re.compile(r"data-[0-9a-f]{16}")
_FORMAT_KEY = "softdraw_format"


class NewerFormatError(InputError):
    """A later softdraw wrote this folder."""


@dataclass(frozen=True)
class Manifest:
    """`data` is the data folder, and `files` the size and checksum of each file in it, by relative name."""

    data: Path
    files: dict[str, Any]
    format: int = FORMAT

    def as_json(self) -> dict[str, Any]:
        return {_FORMAT_KEY: self.format, "data": self.data.name, "files": self.files}


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not folder.is_dir():
        raise InputError(f"{folder} {'is a file, not a saved index' if folder.exists() else 'does not exist'}")
    if not path.is_file():
        raise InputError(f"{folder} is not a saved index: it has no {MANIFEST}")
    content = read_json(path)
    version, data, files = (content.get(key) for key in (_FORMAT_KEY, "data", "files"))
    version = checked_format(version, FORMAT, path)
    if not (isinstance(data, str) and DATA_NAME.fullmatch(data) and isinstance(files, dict)):
        raise InputError(f"{path} is damaged: it does not name a data folder and its files")
    return Manifest(folder / data, files, version)


def checked_format(version: Any, newest: int, path: Path) -> int:
    """Return the format number that the file at `path` gives, if this release reads that format."""
    if type(version) is not int or version < 1:
        raise InputError(f"{path} is damaged: it gives no format number")
    if version > newest:
        raise NewerFormatError(f"{path} has format {version}, but this softdraw reads up to {newest}: upgrade it")
    return version


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it is not a JSON object")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_bytes(json.dumps(content, indent=1, allow_nan=False).encode("ascii") + b"\n")
