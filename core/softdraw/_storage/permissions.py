"""Give a new data folder the permissions of the one that it replaces, so that saving again exposes nothing."""

import contextlib
import functools
import operator
import os
import stat
from pathlib import Path

from softdraw._storage.manifest import DATA_NAME, MANIFEST

# Paths are relative to the data folder, so this is the folder itself.
_DATA_FOLDER = Path()


class Permissions:
    """The modes and groups of a saved index's files. With no index in `folder`, the user's umask decides."""

    def __init__(self, folder: Path) -> None:
        self._old: dict[Path, os.stat_result] = {}
        for data in folder.iterdir():
            if DATA_NAME.fullmatch(data.name):
                with contextlib.suppress(FileNotFoundError):
                    self._old |= {path.relative_to(data): path.stat() for path in (data, *data.rglob("*"))}
        if (folder / MANIFEST).exists():
            self._old[Path(MANIFEST)] = (folder / MANIFEST).stat()
        else:  # what a killed first save left says nothing of the user's wishes
            self._old = {}

    def make_folder(self, data: Path) -> None:
        """Make the new data folder, closed to all who could not read the old files."""
        data.mkdir()
        if _DATA_FOLDER in self._old:
            file_mode = self._strictest_mode(of_folders=False)
            closed = (0 if file_mode & stat.S_IRGRP else stat.S_IRWXG) | (
                0 if file_mode & stat.S_IROTH else stat.S_IRWXO
            )
            self._set(data, stat.S_IMODE(self._old[_DATA_FOLDER].st_mode) & ~closed, self._old[_DATA_FOLDER].st_gid)

    def apply(self, data: Path) -> None:
        """Give each file its predecessor's permissions. One with a new name gets the strictest of them all."""
        if _DATA_FOLDER not in self._old:
            return
        for path in (*data.rglob("*"), data):  # the folder itself opens last
            old = self._old.get(path.relative_to(data))
            if old is None:
                self._set(path, self._strictest_mode(of_folders=path.is_dir()), self._old[_DATA_FOLDER].st_gid)
            else:
                self._set(path, stat.S_IMODE(old.st_mode), old.st_gid)

    def _strictest_mode(self, *, of_folders: bool) -> int:
        modes = [old.st_mode for old in self._old.values() if stat.S_ISDIR(old.st_mode) == of_folders]
        return stat.S_IMODE(functools.reduce(operator.and_, modes))

    @staticmethod
    def _set(path: Path, mode: int, group: int) -> None:
        now = path.stat()
        if now.st_gid != group:
            try:
                os.chown(path, -1, group)
            except PermissionError:  # the file is now another group's, which gets only what everyone gets
                everyone = mode & stat.S_IRWXO
                mode = (mode & ~stat.S_IRWXG) | (mode & (everyone << 3))
        if stat.S_ISDIR(now.st_mode):  # the next save must be able to delete it
            mode |= stat.S_IRWXU
        if stat.S_IMODE(now.st_mode) != mode:
            path.chmod(mode)
