"""The part files in a folder, and the columns that Hive's partitions keep in the names of its subfolders."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from softdraw._files.source import Source, listed, quoted

# In these, a log says which of the part files still count.
_TABLE_FORMATS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_PART_NAME = re.compile(r"part[-_.]\d[^.]*|.*\.(?:parquet|parq|pq|arrow|feather)(?:\..*)?", re.IGNORECASE)
_NOTE_NAME = re.compile(r"readme.*|licen[cs]e.*|.*\.(?:md|crc)|dataset_info\.json|state\.json", re.IGNORECASE)
_NULL = "__HIVE_DEFAULT_PARTITION__"


def part_files(source: Source) -> list[Path]:
    """Return the part files, with part-2 before part-10. Names that start with _ or . are bookkeeping."""
    if not source.path.is_dir():
        source.refuse_gzip("Parquet or Arrow")
        return [source.path]

    def fail(error: OSError) -> None:
        raise source.error(f"its folder {quoted(error.filename)} cannot be read: {error.strerror}")

    parts: list[Path] = []
    others: list[Path] = []
    seen = set()
    for name, folders, files in os.walk(source.path, onerror=fail, followlinks=True):
        if (folder := Path(name)).resolve() in seen:
            raise source.error(f"the link {quoted(str(folder.relative_to(source.path)))} leads to a folder twice")
        seen.add(folder.resolve())
        for pattern, kind in _TABLE_FORMATS.items():
            if any(folder.glob(pattern)):
                raise source.error(f"is a {kind} table, which keeps files of removed rows; export it as plain Parquet")
        if any(path.is_file() for path in folder.glob("_temporary/**/*")):
            raise source.error("has files in _temporary, so the job that writes it has not finished")
        folders[:] = [one for one in folders if one[0] not in "._" or "=" in one]
        for path in (folder / one for one in files if one[0] not in "._" and not _NOTE_NAME.fullmatch(one)):
            (parts if _PART_NAME.fullmatch(path.name) or _has_signature(path) else others).append(path)
    if others:
        names = listed(sorted(quoted(str(path.relative_to(source.path))) for path in others), 3)
        cause = f"is a folder with files that are neither Parquet nor Arrow: {names}"
        if parts:
            raise source.error(f"{cause}; they may hold rows, so convert them, or move them out")
        raise source.error(f"{cause}; name one file, or join the parts into one")
    if not parts:
        raise source.error("is a folder with no Parquet files in it; name a file")
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(24), path.as_posix()))


def partition_columns(source: Source, parts: list[Path]) -> dict[str, list[str | int | None]]:
    """Return the value in each part of every column that is written as a folder, `name=value`."""
    paths = [part.relative_to(source.path) for part in parts]
    pairs = ([one.partition("=") for one in path.parts[:-1] if "=" in one] for path in paths)
    keys = [{unquote(name): unquote(value) for name, _, value in own} for own in pairs]
    for path, own in zip(paths, keys, strict=True):
        if own.keys() != keys[0].keys():
            raise source.error(f"is not partitioned by the same columns as {paths[0]}", f"part {path}")
    columns: dict[str, list[str | int | None]] = {}
    for name in keys[0]:
        texts = [own[name] for own in keys]
        is_whole = all(re.fullmatch(rf"0|-?[1-9][0-9]{{0,17}}|{_NULL}", text) for text in texts)
        columns[name] = [None if text == _NULL else int(text) if is_whole else text for text in texts]
    return columns


def _has_signature(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) in (b"PAR1", b"ARRO", b"\xff\xff\xff\xff")
