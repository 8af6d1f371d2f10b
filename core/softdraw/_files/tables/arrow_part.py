"""One Parquet or Arrow file, and the index that pandas may have kept in its metadata."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from softdraw._files.source import Source

UNNAMED_INDEX = "__index_level_0__"
_ARROW_FILE = b"ARRO"
_ARROW_STREAM = b"\xff\xff\xff\xff"


class Part(NamedTuple):
    """An open file. `read` yields batches of at most so many rows, with at least the named columns; None is all."""

    format: str
    schema: Any
    # None if the file does not state it.
    n_rows: int | None
    read: Callable[[int, list[str] | None], Iterator[Any]]

    def pandas_index(self) -> dict[str, range | None]:
        """Return the columns of pandas' index. One that is evenly spaced is not stored, and is given as a range."""
        index: dict[str, range | None] = {}
        for entry in (self.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(entry, str):
                index[entry] = None
            else:
                name = UNNAMED_INDEX if entry["name"] is None else str(entry["name"])
                index[name] = None if name in self.schema.names else range(entry["start"], entry["stop"], entry["step"])
        return index


@contextlib.contextmanager
def open_part(source: Source, path: Path, place: str | None) -> Iterator[Part]:
    with source.library_errors("Parquet or Arrow", place), path.open("rb") as file:
        start = file.read(4)
    if start in (_ARROW_FILE, _ARROW_STREAM) or path.suffix.lower() in (".arrow", ".feather"):
        arrow = source.library("pyarrow")
        with source.library_errors("Arrow", place), arrow.OSFile(str(path)) as file:
            yield _arrow_part(arrow, file, is_stream=start != _ARROW_FILE)
        return
    # Without a buffer size, a row group is read whole, and one may be the entire file.
    options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
    parquet = source.library("pyarrow.parquet")
    with source.library_errors("Parquet", place), parquet.ParquetFile(path, **options) as file:
        yield _parquet_part(file)


def _parquet_part(file: Any) -> Part:
    n_rows = file.metadata.num_rows
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    if n_rows != sum(group.num_rows for group in groups) or n_rows < 0:
        raise ValueError(f"the footer claims {n_rows:,} rows, which its row groups do not hold")

    def read(size: int, names: list[str] | None) -> Iterator[Any]:
        yield from file.iter_batches(size, columns=names, use_threads=False)

    return Part("Parquet", file.schema_arrow, n_rows, read)


def _arrow_part(arrow: Any, file: Any, *, is_stream: bool) -> Part:
    reader = arrow.ipc.open_stream(file) if is_stream else arrow.ipc.open_file(file)

    def read(size: int, _: list[str] | None) -> Iterator[Any]:
        for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
            batch.validate(full=True)  # Arrow trusts the offsets in a file
            yield from (batch.slice(first, size) for first in range(0, len(batch), size))

    return Part("Arrow", reader.schema, None, read)
