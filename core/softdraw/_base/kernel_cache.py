"""Keep compiled kernels on disk. Unlike Numba's own cache, this reads a read-only folder and never fails a call.

A file's name says which sources, signature and CPU it was compiled for, so a stale one is never opened.
"""

import contextlib
import functools
import hashlib
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler
from numba.core.runtime import rtsys
from numba.misc.appdirs import AppDirs

_SHARED = Path(__file__).parent, Path(__file__).parents[1] / "_kernels"

# What this process has seen: the folders that it read or wrote, and why it could not write.
folders_in_use: set[Path] = set()
unsaved: set[str] = set()


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """The cache of one function, in the form that Numba's dispatcher uses."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._source = Path(function.__code__.co_filename)
        self._name = f"{self._source.stem}.{function.__name__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # all that compiled code needs; `context.refresh` would import for a second more
        for folder in cache_folders(self._source.parent):
            with contextlib.suppress(Exception):  # a damaged file can fail in any way, and is then compiled again
                if (saved := self._file(folder, signature, context.codegen()).load(0)) is not None:
                    compiled = compiler.CompileResult._rebuild(context, *saved)
                    folders_in_use.add(folder)
                    return compiled
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it holds addresses in this process
            return
        causes = []
        for folder in cache_folders(self._source.parent):
            try:
                folder.mkdir(parents=True, exist_ok=True)
                for path in folder.glob(f"{self._name}-*.nb[ic]"):
                    if not path.name.startswith(self._prefix()):
                        path.unlink(missing_ok=True)
                file = self._file(folder, signature, compiled.codegen)
                file.flush()
                file.save(0, compiled._reduce())
            except OSError as error:
                causes.append(f"{folder}: {error.strerror or error}")
            else:
                folders_in_use.add(folder)
                return
        unsaved.add("; ".join(causes))
        _warn_unwritable()

    def _prefix(self) -> str:
        # A kernel holds the code of its callees, which lie beside it or in core.
        return f"{self._name}-{_digest([_sources(folder) for folder in (self._source.parent, *_SHARED)])}"

    def _file(self, folder: Path, signature: Any, codegen: Any) -> Any:
        target = _digest((str(signature), codegen.magic_tuple(), numba.__version__, sys.implementation.cache_tag))
        return caching.IndexDataCacheFile(str(folder), f"{self._prefix()}-{target}", None)


def cache_folders(sources: Path) -> list[Path]:
    """Return where the kernels of one source folder are looked for. They are written to the first that allows it."""
    own = f"{sources.name}-{_digest(str(sources))}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, own)]
    return [sources / "__pycache__", Path(AppDirs(appname="numba", appauthor=False).user_cache_dir, own)]


@functools.cache
def _sources(folder: Path) -> str:
    # Every file counts: one with no kernel may still hold a constant or a layout that is compiled in.
    return _digest([path.read_bytes() for path in sorted(folder.glob("*.py"))])


def _digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=6).hexdigest()


@functools.cache  # so that it speaks once
def _announce_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("softdraw: compiling kernels for this CPU; later runs will reuse them", file=sys.stderr, flush=True)


@functools.cache  # so that it warns once
def _warn_unwritable() -> None:
    warnings.warn(
        "softdraw cannot save its compiled kernels, so every start will compile them; set NUMBA_CACHE_DIR to a folder "
        "with room, or warm the cache where it is writable",
        RuntimeWarning,
        stacklevel=1,
    )
