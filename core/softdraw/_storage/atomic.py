"""Replace a folder's contents in one step, and read them consistently while others replace them.

A save fills a new data folder, then renames a manifest that points to it over the old one. No file is ever changed
once written, so a model that maps an old one is not disturbed.
"""

import contextlib
import os
import secrets
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from softdraw._base.errors import InputError
from softdraw._storage.checksums import describe_files
from softdraw._storage.failures import naming_failures
from softdraw._storage.locks import claim, exclusive
from softdraw._storage.manifest import DATA_NAME, MANIFEST, Manifest, NewerFormatError, read_manifest, write_json
from softdraw._storage.permissions import Permissions

R = TypeVar("R")
LOCK = "softdraw.lock"
# A folder that holds only these is empty to its owner.
_CLUTTER = {".DS_Store", ".gitignore", ".gitkeep", "lost+found"}


def replace_contents(folder: Path, write: Callable[[Path], None]) -> None:
    """Make what `write` puts in an empty data folder the contents of `folder`; or fail, and leave them as they were."""
    require_replaceable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with naming_failures(folder), exclusive(folder / LOCK):
        require_replaceable(folder)
        _remove_unused(folder)  # what a killed save left may be the room that this one needs
        data = folder / f"data-{secrets.token_hex(8)}"
        permissions = Permissions(folder)
        try:
            permissions.make_folder(data)
            write(data)
            write_json(data / MANIFEST, Manifest(data, describe_files(data)).as_json())
            for path in (*data.rglob("*"), data, folder):
                _flush(path)
            permissions.apply(data)
        except BaseException:
            shutil.rmtree(data, ignore_errors=True)
            raise
        (data / MANIFEST).replace(folder / MANIFEST)
        _flush(folder)
        _remove_unused(folder)


def read_contents(folder: Path, read: Callable[[Manifest], R]) -> R:
    """Return what `read` makes of the current contents, starting again if a save takes them away meanwhile."""
    manifest = read_manifest(folder)
    while True:
        try:
            with claim(manifest.data, alone=False):
                return read(manifest)
        except Exception:
            failed = manifest
            manifest = read_manifest(folder)
            if manifest.data == failed.data:
                raise


def holds_index(folder: Path) -> bool:
    """Say whether a save has been here, even one that did not finish."""
    return any(os.path.lexists(folder / name) for name in (MANIFEST, LOCK))


def require_replaceable(folder: Path) -> None:
    """Refuse any place but a new or empty folder, an index, or the remains of one."""
    if not os.path.lexists(folder):
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder, and a save will not replace it")
    try:
        read_manifest(folder)
    except NewerFormatError:
        raise
    except InputError:
        names = {path.name for path in folder.iterdir()} - _CLUTTER
        data = set(filter(DATA_NAME.fullmatch, names))
        is_ours = LOCK in names or (MANIFEST in names and bool(data))
        if names and not (is_ours and names <= {LOCK, MANIFEST, *data}):
            raise InputError(f"{folder} is not a saved index and is not empty: choose another folder") from None


def _remove_unused(folder: Path) -> None:
    """Delete the data folders that are neither current nor being loaded. The caller holds the lock."""
    current = None
    if (folder / MANIFEST).exists():
        try:
            current = read_manifest(folder).data
        except InputError:  # any of them may be the only good copy
            return
    for path in list(folder.iterdir()):
        if DATA_NAME.fullmatch(path.name) and path != current:
            with claim(path, alone=True) as free:
                if free:
                    shutil.rmtree(path, ignore_errors=True)


def _flush(path: Path) -> None:
    """Put a file, or a folder's list of names, on the disk. Some file systems only now report that they are full."""
    is_folder = path.is_dir()
    with contextlib.suppress(OSError) if is_folder else contextlib.nullcontext():  # not all can do it for a folder
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
