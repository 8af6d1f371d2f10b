"""Keep compiled kernels on disk. Unlike Numba's own cache, this reads a read-only folder and never fails a call.

A file's name says which sources, signature and CPU it was compiled for, so a stale one is never opened. The file
starts with a checksum, since damaged machine code would load without complaint and then compute wrong numbers.
"""

import contextlib
import functools
import hashlib
import pickle
import secrets
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys
from numba.misc.appdirs import AppDirs

# The folders whose functions are compiled into the kernels of other folders.
_SHARED = Path(__file__).parent, Path(__file__).parents[1] / "_race" / "kernels"
_CHECKSUM_BYTES = hashlib.sha256().digest_size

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
            with contextlib.suppress(Exception):  # a file that is missing, damaged or unusable is compiled again
                saved = pickle.loads(_read_checked(folder / self._file_name(signature, context.codegen())))
                compiled = compiler.CompileResult._rebuild(context, *saved)
                folders_in_use.add(folder)
                return compiled
        _announce_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it holds addresses in this process
            return
        content = serialize.dumps(compiled._reduce())
        causes = []
        for folder in cache_folders(self._source.parent):
            try:
                folder.mkdir(parents=True, exist_ok=True)
                for path in folder.glob(f"{self._name}-*"):
                    if not path.name.startswith(self._prefix()):
                        path.unlink(missing_ok=True)
                _write_checked(folder / self._file_name(signature, compiled.codegen), content)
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

    def _file_name(self, signature: Any, codegen: Any) -> str:
        target = _digest((str(signature), codegen.magic_tuple(), numba.__version__, sys.implementation.cache_tag))
        return f"{self._prefix()}-{target}.nbc"


def cache_folders(sources: Path) -> list[Path]:
    """Return where the kernels of one source folder are looked for. They are written to the first that allows it."""
    own = f"{sources.name}-{_digest(str(sources))}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, own)]
    return [sources / "__pycache__", Path(AppDirs(appname="numba", appauthor=False).user_cache_dir, own)]


def _read_checked(path: Path) -> bytes:
    stored = path.read_bytes()
    content = stored[_CHECKSUM_BYTES:]
    if stored[:_CHECKSUM_BYTES] != _checksum(path, content):
        raise ValueError(f"{path} is damaged")
    return content


def _write_checked(path: Path, content: bytes) -> None:
    """Replace the file in one step, since other processes may be reading or writing it."""
    partial = path.with_suffix(f".{secrets.token_hex(8)}.tmp")
    try:
        partial.write_bytes(_checksum(path, content) + content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _checksum(path: Path, content: bytes) -> bytes:
    # The name counts, so that a whole file of another kernel fails too.
    return hashlib.sha256(path.name.encode() + content).digest()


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
