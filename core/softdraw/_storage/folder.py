"""Write a model's parts into a folder, and open them again."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

from softdraw._base.errors import InputError
from softdraw._storage.arrays import StoredArrays, map_array, write_array
from softdraw._storage.atomic import replace_contents
from softdraw._storage.manifest import Manifest, write_json
from softdraw._storage.parts import Parts, Reader, State
from softdraw._storage.record import RECORD, Record
from softdraw._storage.verification import INDEX


def save(parts: Parts, folder: str | os.PathLike[str]) -> None:
    def write(data: Path) -> None:
        # The index goes first: should a library overlook a full disk, the writes after it will not.
        (data / INDEX).mkdir()
        parts.write_index(data / INDEX)
        for name, array in parts.arrays.items():
            write_array(data / f"{name}.npy", array)
        write_json(data / RECORD, parts.record)

    replace_contents(as_folder(folder), write)


def as_folder(folder: Any) -> Path:
    if not isinstance(folder, str | os.PathLike) or not (name := os.fsdecode(folder)) or "\0" in name:
        raise InputError(f"folder must be a path, not {folder!r}")
    return Path(os.path.expanduser(name)).absolute()  # noqa: PTH111  (Path's own raises for an unknown user)


def restore(manifest: Manifest, record: Record, reader: Reader[State], threads: int, *, has_index: bool) -> State:
    """Map a verified folder's arrays, and return the state that `reader` makes of them."""
    data = manifest.data
    names = [name.removesuffix(".npy") for name in manifest.files if name.endswith(".npy") and "/" not in name]
    arrays = StoredArrays({name: map_array(data / f"{name}.npy") for name in names}, data)
    # Git and object stores drop an empty folder, but a backend is promised one that exists.
    is_lost = has_index and not (data / INDEX).is_dir()
    with tempfile.TemporaryDirectory() if is_lost else contextlib.nullcontext(str(data / INDEX)) as index_folder:
        return reader.restore(record, arrays, Path(index_folder), threads)
