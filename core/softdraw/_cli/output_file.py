"""Write blocks of rows to a Parquet, CSV or JSON Lines file, which is replaced only when the last has been written."""

import contextlib
import importlib.util
import io
import itertools
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from softdraw._base.errors import InputError, PluginError
from softdraw._cli.output import Block, Style, write_blocks

_TEXT_STYLES: dict[str, Style] = {".csv": "csv", ".jsonl": "json", ".ndjson": "json"}
# A writer holds a record of every row group until it closes, so small groups would make its memory grow.
_ROWS_A_GROUP = 1 << 16


class OutputFile:
    """The file that -o names. Making one checks the name, so that a long job does not fail at its end."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._path = _real(name)
        self._suffix = Path(name).suffix.lower()
        if self._suffix not in (".parquet", *_TEXT_STYLES):
            raise InputError(f"-o {name} must end in .parquet, .csv or .jsonl, which chooses the format")
        if self._suffix == ".parquet" and importlib.util.find_spec("pyarrow") is None:
            raise PluginError("writing Parquet needs pyarrow: pip install 'softdraw[formats]'")
        if self._path.exists() and not self._path.is_file():
            raise InputError(f"-o {name} is not a regular file, and will not be replaced")
        if not self._path.parent.is_dir():
            raise InputError(f"cannot write {name}: the folder {self._path.parent} does not exist")

    @property
    def style(self) -> str:
        return _TEXT_STYLES.get(self._suffix, "parquet")

    def require_apart(self, inputs: Iterable[str | None]) -> None:
        """Refuse to replace an input, or to join a folder whose files are read as one."""
        for name in filter(None, inputs):
            if self._path.is_relative_to(_real(name)):
                raise InputError(f"-o {self.name} would write over or into the input {name}")

    def write(self, blocks: Iterable[Block]) -> None:
        with self._replacement() as file:
            if self._suffix == ".parquet":
                self._write_parquet(blocks, file)
            else:
                text = io.TextIOWrapper(file, "utf-8", newline="")
                write_blocks(blocks, _TEXT_STYLES[self._suffix], text)
                text.detach()

    @contextlib.contextmanager
    def _replacement(self) -> Iterator[BinaryIO]:
        partial = self._path.with_name(f".softdraw-{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                if self._path.exists():
                    shutil.copymode(self._path, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())  # some file systems only now report that they are full
            partial.replace(self._path)
        except OSError as error:
            raise InputError(f"cannot write {self.name}: {error.strerror or error}; it is left as it was") from None
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()

    def _write_parquet(self, blocks: Iterable[Block], file: BinaryIO) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        blocks = iter(blocks)
        first = next(blocks)
        types = {
            name: pa.string() if one.dtype == object else pa.from_numpy_dtype(one.dtype) for name, one in first.items()
        }
        schema = pa.schema(types)
        held = list[Any]()
        with pq.ParquetWriter(file, schema) as writer:
            for block in itertools.chain([first], blocks):
                try:
                    held.append(pa.table(block, schema=schema))
                except (pa.ArrowInvalid, pa.ArrowTypeError, UnicodeError) as error:
                    raise InputError(f"{self.name}: an id does not fit its column ({error}); write .jsonl") from None
                if sum(map(len, held)) >= _ROWS_A_GROUP:
                    writer.write_table(pa.concat_tables(held))
                    held.clear()
            if held:
                writer.write_table(pa.concat_tables(held))


def _real(name: str) -> Path:
    return Path(os.path.realpath(Path(name).expanduser()))
