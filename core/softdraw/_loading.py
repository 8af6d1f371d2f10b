"""`load`: open a saved folder as whichever model it holds."""

import os
from typing import Any

from softdraw._base.errors import InputError, PluginError
from softdraw._base.memory import within_memory
from softdraw._base.threads import thread_count
from softdraw._gumbel import saving as gumbel_saving
from softdraw._gumbel.model import GumbelMIPS, model_of_pool
from softdraw._loglinear import saving as loglinear_saving
from softdraw._loglinear.model import LogLinear, model_of
from softdraw._registry.descriptors import IndexPlugin
from softdraw._registry.discovery import descriptors
from softdraw._storage.atomic import read_contents
from softdraw._storage.folder import as_folder, restore
from softdraw._storage.manifest import SHARDS, Manifest
from softdraw._storage.parts import Reader
from softdraw._storage.record import RECORD, Record
from softdraw._storage.verification import read_record, verify_contents

_READERS: dict[str, Reader[Any]] = {"LogLinear": loglinear_saving.READER, "GumbelMIPS": gumbel_saving.READER}


def load(folder: str | os.PathLike[str], *, threads: int | None = None, verify: bool = True) -> LogLinear | GumbelMIPS:
    """Open what `LogLinear.save` or `GumbelMIPS.save` wrote, as a model of that class.

    Large arrays are mapped, not copied: processes that load one folder share one copy. The folder may be saved over
    or deleted while the model lives, but its files must not be edited in place. Nothing is unpickled.

    Parameters
    ----------
    folder
        What was given to `save`, or a copy of it.
    threads
        The most that a call uses. The default is every core that this process may use.
    verify
        Compare the checksum of every file, which reads them all. If false, the folder opens at once: files over 4 MiB
        are checked by size alone, provided that the backend has the capability `checks_files`.

    Returns
    -------
    LogLinear or GumbelMIPS
        With the same threads, softdraw version and kind of CPU, it gives the saved model's seeded results.

    Examples
    --------
    >>> softdraw.LogLinear(np.eye(3)).save("index")
    >>> len(softdraw.load("index"))
    3
    """
    n_threads = thread_count(threads)
    with within_memory(f"opening {folder}"):
        return read_contents(as_folder(folder), lambda manifest: _open(manifest, n_threads, verify))


def checked_record(manifest: Manifest) -> Record:
    """Return the record of a saved `LogLinear` or `GumbelMIPS`, whose backend need not be installed."""
    if SHARDS in manifest.files:
        opener = "softdraw.distributed.ShardedLogLinear.load"
        raise InputError(f"{manifest.data.parent} holds a sharded model: open it with {opener}")
    content = read_record(manifest)
    path = manifest.data / RECORD
    if not isinstance(kind := content.get("model"), str) or kind not in _READERS:
        raise InputError(f"{path} holds a model of the unknown kind {kind!r}: upgrade softdraw")
    return _READERS[kind].checked(content, path)


def _open(manifest: Manifest, threads: int, verify: bool) -> LogLinear | GumbelMIPS:
    record = checked_record(manifest)
    plugin = descriptors(IndexPlugin).get(record["backend"])
    if plugin is None:
        raise PluginError(
            f"{manifest.data.parent} was saved with the backend {record['backend']!r}, which is not registered here: "
            "install its package, or see `softdraw backends` if it is broken"
        )
    capabilities = plugin.capabilities
    verify_contents(manifest, everything=verify or not capabilities.checks_files)
    state = restore(manifest, record, _READERS[record["model"]], threads, has_index=not capabilities.dense)
    if record["model"] == "GumbelMIPS":
        return model_of_pool(state)
    return model_of(state, record.get("settings"), threads)
