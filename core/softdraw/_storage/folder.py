"""Save a model in a folder, and load it."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

from softdraw._base.errors import InputError
from softdraw._base.threads import thread_count
from softdraw._gumbel.model import GumbelMIPS
from softdraw._loglinear.model import LogLinear
from softdraw._storage.arrays import StoredArrays, map_array, write_array
from softdraw._storage.atomic import read_contents, replace_contents
from softdraw._storage.manifest import Manifest, write_json
from softdraw._storage.parts import Parts, restore_catalogue, restore_pool
from softdraw._storage.record import RECORD
from softdraw._storage.verification import INDEX, read_record, verify_contents


def load(folder: str | os.PathLike[str], *, threads: int | None = None, verify: bool = False) -> Any:
    """Open what `LogLinear.save` or `GumbelMIPS.save` wrote, as a model of that class.

    Large arrays are mapped, not read: processes that load one folder share one copy. The folder may be saved over
    or deleted while the model lives, but its files must not be edited in place. Nothing is unpickled.

    Parameters
    ----------
    threads
        The most that a call uses. The default is every core that this process may use.
    verify
        Compare the checksum of every file, which reads them all. Without it, files over 4 MiB of the backends
        "naive" and "quantized" are checked by size alone. Any other backend's folder is always verified in full.

    Returns
    -------
    LogLinear or GumbelMIPS
        With the same threads, softdraw version and kind of CPU, it gives the saved model's seeded results.
    """
    n_threads = thread_count(threads)
    return read_contents(as_folder(folder), lambda manifest: _open(manifest, n_threads, verify))


def save(parts: Parts, folder: str | os.PathLike[str]) -> None:
    def write(data: Path) -> None:
        # The index goes first: should a library overlook a full disk, the writes after it will not.
        (data / INDEX).mkdir()
        parts.write_index(data / INDEX)
        for name, array in parts.arrays.items():
            write_array(data / f"{name}.npy", array)
        write_json(data / RECORD, parts.record.as_json())

    replace_contents(as_folder(folder), write)


def as_folder(folder: Any) -> Path:
    if not isinstance(folder, str | os.PathLike) or not (name := os.fsdecode(folder)) or "\0" in name:
        raise InputError(f"folder must be a path, not {folder!r}")
    return Path(os.path.expanduser(name)).absolute()  # noqa: PTH111  (Path's own raises for an unknown user)


def _open(manifest: Manifest, threads: int, verify: bool) -> LogLinear | GumbelMIPS:
    record, data = read_record(manifest), manifest.data
    verify_contents(manifest, record, everything=verify)
    names = [name.removesuffix(".npy") for name in manifest.files if name.endswith(".npy") and "/" not in name]
    arrays = StoredArrays({name: map_array(data / f"{name}.npy") for name in names}, data)
    # Git and object stores drop an empty folder.
    has_folder = (data / INDEX).is_dir() or record.backend == "naive"
    with contextlib.nullcontext(str(data / INDEX)) if has_folder else tempfile.TemporaryDirectory() as index_folder:
        if record.model == "GumbelMIPS":
            return GumbelMIPS._from_pool(restore_pool(record, arrays, Path(index_folder), threads))
        catalogue = restore_catalogue(record, arrays, Path(index_folder), threads)
    model = object.__new__(LogLinear)
    model._start(catalogue, record.settings, threads)
    return model
