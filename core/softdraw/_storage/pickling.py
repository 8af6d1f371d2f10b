"""Carry a model's state to another process by value. Its index travels as the files that it would save."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from softdraw._storage.arrays import StoredArrays
from softdraw._storage.checksums import file_names
from softdraw._storage.failures import naming_failures
from softdraw._storage.parts import Parts, Reader


class Packed:
    """Pickles as the state that `reader` makes of `parts`."""

    def __init__(self, parts: Parts, reader: Reader[Any], threads: int) -> None:
        self._parts = parts
        self._reader = reader
        self._threads = threads

    def __reduce__(self) -> tuple[Any, ...]:
        with tempfile.TemporaryDirectory(prefix="softdraw-") as name, naming_failures(name):
            folder = Path(name)
            self._parts.write_index(folder)
            # As arrays, which pickle's protocol 5 can send without a copy.
            files = {file: np.fromfile(folder / file, np.uint8) for file in file_names(folder)}
        arrays = {name: array[:] for name, array in self._parts.arrays.items()}
        return _unpack, (self._reader, self._parts.record, arrays, files, self._threads)


def _unpack(
    reader: Reader[Any], content: dict[str, Any], arrays: dict[str, Any], files: dict[str, Any], threads: int
) -> Any:
    source = Path("pickle")
    record = reader.checked(content, source)
    with tempfile.TemporaryDirectory(prefix="softdraw-", ignore_cleanup_errors=True) as name:
        for file, data in files.items():
            path = Path(name, file)
            path.parent.mkdir(parents=True, exist_ok=True)
            with naming_failures(path):
                path.write_bytes(data.data)
        return reader.restore(record, StoredArrays(arrays, source), Path(name), threads)
