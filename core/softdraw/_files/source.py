"""An input file: its bytes, with gzip undone, and the messages that name it."""

import contextlib
import gzip
import os
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TypeAlias, cast

from softdraw._base.errors import InputError, SoftdrawError
from softdraw._base.lazy import cached
from softdraw._base.memory import available_bytes
from softdraw._base.progress import progress
from softdraw._files import limits
from softdraw._files.options import ReadOptions

PathLike: TypeAlias = str | os.PathLike[str]

_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20
_LISTED = 12


class Source:
    """A file or folder that is being read, under the name that the user gave it."""

    def __init__(self, path: Path, name: str, options: ReadOptions) -> None:
        self.path, self.name, self.options = path, name, options
        self.warnings: list[str] = []

    @property
    def suffix(self) -> str:
        return Path(self.name.lower().removesuffix(".gz")).suffix

    @cached
    def is_gzip(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(3) == b"\x1f\x8b\x08"

    @cached
    def head(self) -> bytes:
        with self.open() as file:
            return file.read(_HEAD_BYTES)

    @property
    def capacity(self) -> int:
        """The most bytes that the file can hold."""
        return self.path.stat().st_size * (limits.MAX_EXPANSION if self.is_gzip else 1)

    def open(self) -> IO[bytes]:
        return cast(IO[bytes], gzip.open(self.path)) if self.is_gzip else self.path.open("rb")

    def blocks(self) -> Iterator[bytes]:
        """Yield the content a megabyte at a time, behind a progress bar."""
        size = self.path.stat().st_size
        with self.open() as file, progress(range(0), "Reading", total=size, unit="B", unit_scale=True) as bar:
            done = 0
            while block := file.read(_BLOCK_BYTES):
                position = os.lseek(file.fileno(), 0, os.SEEK_CUR)
                bar.update(position - done)
                done = position
                yield block

    def error(self, cause: str, place: str | None = None) -> InputError:
        return InputError(self._message(cause, place))

    def warn(self, cause: str, place: str | None = None) -> None:
        """Keep a warning for when the read has succeeded: beside an error it would only distract."""
        self.warnings.append(self._message(cause, place))

    def refuse_options(self, kind: str, *names: str) -> None:
        """Raise if one of the options `names` was set, since ignoring it would hide a misunderstanding."""
        for name in names:
            if (value := getattr(self.options, name)) is not None and not (name == "id_column" and value is False):
                raise self.error(f"{self.options.spell(name)} does not apply to {kind}")

    def refuse_gzip(self, kind: str) -> None:
        if self.is_gzip:
            raise self.error(f"is gzipped {kind}, which is not read from start to end; decompress it first")

    def check_shape(self, n_rows: int, width: int, place: str | None = None) -> None:
        if n_rows < 1 or width < 1:
            raise self.error(f"holds no vectors: its shape is {n_rows} x {width}", place)
        if width > limits.MAX_WIDTH:
            raise self.error(f"a width of {width:,} is past the limit of {limits.MAX_WIDTH:,}", place)
        if n_rows > limits.MAX_ROWS:
            raise self.error(f"{n_rows:,} rows is past the limit of {limits.MAX_ROWS:,}", place)

    def check_memory(self, n_bytes: int, place: str | None = None) -> None:
        if n_bytes > available_bytes():
            cause = f"needs {n_bytes / 2**30:,.1f} GiB, more than the free memory"
            raise self.error(f"{cause}; a float32 .npy file is mapped instead of loaded", place)

    @contextlib.contextmanager
    def library_errors(self, kind: str, place: str | None = None) -> Iterator[None]:
        """Report whatever a format's library raises on a damaged file: none of them documents a closed list."""
        try:
            yield
        except (SoftdrawError, MemoryError):
            raise
        except Exception as error:
            detail = " ".join(str(error).split())[:200] or type(error).__name__
            raise self.error(f"cannot be read as {kind}; it may be damaged or cut short ({detail})", place) from error

    def _message(self, cause: str, place: str | None) -> str:
        text = f"{self.name}, {place}: {cause}" if place else f"{self.name}: {cause}"
        return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


@contextlib.contextmanager
def opened(path: PathLike, options: ReadOptions) -> Iterator[Source]:
    """Give the source at `path`, turn the system's errors into ours, and issue its warnings at the end."""
    if not isinstance(path, str | os.PathLike) or not (name := os.fsdecode(path)) or "\0" in name:
        raise InputError(f"path must be the name of a file, not {path!r}")
    source = Source(Path(name), name, options)
    try:
        with contextlib.ExitStack() as stack:
            if name.startswith("~") and not source.path.exists():
                with contextlib.suppress(RuntimeError):
                    source.path = source.path.expanduser()
            if source.path.is_fifo():  # readers look at the start twice, which a pipe does not allow
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "piped"
                with source.path.open("rb") as pipe, copy.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
                source.path = copy
            source.path.stat()
            if not (source.path.is_file() or source.path.is_dir()):
                raise source.error("is not a file, a folder or a pipe")
            yield source
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise source.error(f"the gzip data is damaged or cut short ({error})") from error
    except OSError as error:
        raise source.error(f"cannot be read: {error.strerror or error}") from error
    for message in source.warnings:
        warnings.warn(message, stacklevel=4)


def quoted(text: object) -> str:
    """Return a piece of a file, short enough for a message."""
    return repr(text[:40] + "..." if isinstance(text, str) and len(text) > 43 else text)


def listed(items: Iterable[str], most: int = _LISTED) -> str:
    names = list(items)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
