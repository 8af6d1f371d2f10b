"""An input file: its bytes, with gzip undone, and the messages that name it."""

import contextlib
import gzip
import os
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

from softdraw._base.errors import InputError, SoftdrawError
from softdraw._base.lazy import cached
from softdraw._base.memory import available_bytes
from softdraw._files import limits
from softdraw._files.options import COLUMN_OPTIONS, TABLE_OPTIONS, ReadOptions
from softdraw._registry.discovery import import_extra

PathLike: TypeAlias = str | os.PathLike[str]
# Names a row of a batch in a message, such as "line 7".
Place: TypeAlias = Callable[[int], str]

_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20


class Source:
    """A file or folder that is being read, under the name that the user gave it."""

    def __init__(self, path: Path, name: str, options: ReadOptions) -> None:
        self.path = path
        self.name = name
        self.options = options
        self.warnings: dict[str, str] = {}
        # The number of rows, if the file states it, and whether the caller keeps only a batch at a time.
        self.n_rows: int | None = None
        self.is_streamed = False
        # The names of the vector's columns, if it has a named column for each dimension.
        self.dimensions: tuple[str, ...] | None = None
        # The decimal mark of a delimited table, whose cells are all text. None in a format that has types.
        self.decimal: str | None = None
        self.closing = contextlib.ExitStack()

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
        with self.open() as file:
            while block := file.read(_BLOCK_BYTES):
                yield block

    def error(self, cause: str, place: str | None = None) -> InputError:
        return InputError(self._message(cause, place))

    def warn(self, cause: str, place: str | None = None) -> None:
        """Keep a warning, once, for when the read has succeeded: beside an error it would only distract."""
        self.warnings.setdefault(cause, self._message(cause, place))

    def allow_options(self, kind: str, *names: str) -> None:
        """Raise if an option other than `names` was set, since ignoring it would hide a misunderstanding."""
        for name in ("key", *TABLE_OPTIONS, "header", "delimiter", "decimal", "encoding"):
            value = getattr(self.options, name)
            if name not in names and value is not None and not (name in COLUMN_OPTIONS and value is False):
                raise self.error(f"{self.options.spell(name)} does not apply to {kind}")
        if self.options.query_columns and "attributes" not in names:
            flag = next(iter(self.options.query_columns.values()))
            raise self.error(f"{flag} needs a table of queries, and does not apply to {kind}")

    def advice(self, *names: str) -> str:
        """Return the words that ask for one of these options, leaving out those that this kind of file lacks."""
        return "set " + ", or ".join(self.options.spell(name) for name in names if self.options.offers(name))

    def library(self, module: str, extra: str = "formats") -> Any:
        return import_extra(module, extra, f"reading {self.name}")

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
        except SoftdrawError:
            raise
        except Exception as error:
            detail = " ".join(str(error).split())[:200] or type(error).__name__
            raise self.error(f"cannot be read as {kind}; it may be damaged or cut short ({detail})", place) from error

    def _message(self, cause: str, place: str | None) -> str:
        text = f"{self.name}, {place}: {cause}" if place else f"{self.name}: {cause}"
        return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


@contextlib.contextmanager
def opened(path: PathLike, options: ReadOptions, copy: Path | None = None) -> Iterator[Source]:
    """Give the source at `path`, turn the system's errors into ours, and issue its warnings at the end.

    If `copy` is given it is read instead, and `path` only names it.
    """
    if not isinstance(path, str | os.PathLike) or not (name := os.fsdecode(path)) or "\0" in name:
        raise InputError(f"path must be the name of a file, not {path!r}")
    source = Source(copy or Path(name), name, options)
    try:
        with source.closing:
            if name.startswith("~") and not source.path.exists():
                with contextlib.suppress(RuntimeError):
                    source.path = source.path.expanduser()
            source.path = source.closing.enter_context(copy_of_pipe(source.path)) or source.path
            source.path.stat()
            if not (source.path.is_file() or source.path.is_dir()):
                raise source.error("is not a file, a folder or a pipe")
            yield source
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise source.error(f"the gzip data is damaged or cut short ({error})") from error
    except OSError as error:
        raise source.error(f"cannot be read: {error.strerror or error}") from error
    for message in source.warnings.values():
        warnings.warn(message, stacklevel=4)


@contextlib.contextmanager
def copy_of_pipe(path: Path) -> Iterator[Path | None]:
    """Give a temporary copy of a pipe, whose start could not be read twice, or None for any other file."""
    if not path.is_fifo():
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "piped"
        with path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield copy


def quoted(text: object) -> str:
    """Return a piece of a file, short enough for a message."""
    return repr(text[:40] + "..." if isinstance(text, str) and len(text) > 43 else text)


def listed(items: Iterable[str], most: int = 12) -> str:
    names = list(items)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
