"""Recognise a file's format: by its content where that is clear, and otherwise by its name."""

import itertools
import re

from softdraw._files.cells import kind_of
from softdraw._files.fvecs import looks_like_fvecs
from softdraw._files.layout import is_counting
from softdraw._files.lines import encoding_of, head_text, numbered_lines
from softdraw._files.numbers import is_number
from softdraw._files.records import find_delimiter
from softdraw._files.source import Source
from softdraw._files.word_text import HEADER, trailing_numbers

_SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    b"PK\x05\x06": "npz",
    b"PAR1\x15": "parquet",
    b"\x89HDF\r\n\x1a\n": "hdf5",
}
_SUFFIXES = {
    **{f".{name}": name for name in ("npy", "npz", "safetensors", "parquet", "fvecs", "hdf5")},
    **{".h5": "hdf5", ".pq": "parquet", ".ivecs": "fvecs", ".bvecs": "fvecs"},
}
# Files that are often mistaken for one of ours.
_OTHER_FORMATS = {
    rb"\xba\x16\x4f\x2f": "is a fastText .bin model, not word2vec binary; use its .vec file",
    rb"\x80[\x02-\x05][^\x00]": "is a Python pickle, which is never loaded; save it as .npy or in word2vec format",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data; fetch it with `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html[^\n]*>\s*<)": "is a web page; the download probably failed",
    rb"BZh[1-9]1AY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd|7z\xbc\xaf": "is compressed, but not with gzip; decompress it first",
    rb"\x1f\x8b\x08[^\x00]|\x1f\x8b\x08\x00[^\x00]": "is gzipped twice; decompress it first",
    rb"(?s).{257}ustar[\x00 ][0 ][0\x00]": "is a tar archive; unpack it first",
    rb"ARROW1\x00\x00": "is an Arrow or Feather file; save it as Parquet",
    rb"GGUF[\x01-\x09]\x00": "is a GGUF model; save its embeddings as safetensors or .npy",
    rb"\xd0\xcf\x11\xe0": "is an Excel workbook; save the sheet as CSV",
    rb"SQLite format 3\x00": "is an SQLite database; export the table as CSV or Parquet",
}
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19]")
_SAMPLE_LINES, _SAMPLE_LENGTH = 40, 20_000


def binary_format(source: Source) -> str | None:
    """Return the format of a file that is not text, or None for text and word2vec binary."""
    if source.path.is_dir():
        return "parquet"
    head = source.head
    if not head:
        raise source.error("is empty")
    for signature, name in _SIGNATURES.items():
        if head.startswith(signature):
            return name
    if head[4:9] == b"\0\0\0\0{":
        return "safetensors"
    for pattern, cause in _OTHER_FORMATS.items():
        if re.match(pattern, head):
            raise source.error(cause)
    if source.suffix in _SUFFIXES:
        return _SUFFIXES[source.suffix]
    return "fvecs" if looks_like_fvecs(head) and encoding_of(source) == "utf-8" else None


def detect_format(source: Source) -> str:
    if (name := source.options.format) is not None:
        if source.path.is_dir() and name != "parquet":
            raise source.error(f"is a folder, not a {name} file")
        return name
    if (name := binary_format(source)) is not None:
        return name
    if _is_word2vec_binary(source):
        return "word2vec-binary"
    if "\0" in head_text(source).partition("\n")[0] and source.suffix not in (".csv", ".tsv", ".txt", ".vec"):
        raise source.error(f"is not in a format that softdraw recognises; set {source.options.spell('format')}")
    if re.match(r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*[\[{])', head_text(source)):
        raise source.error("is JSON, which is not read as vectors; save it as .npy, CSV or Parquet")
    return _text_format(source)


def _is_word2vec_binary(source: Source) -> bool:
    first_line, _, body = source.head.partition(b"\n")
    if not (header := HEADER.fullmatch(first_line.decode("latin-1"))) or encoding_of(source) != "utf-8":
        return False
    record = body.lstrip(b"\r\n").partition(b"\n")[0]
    n_numbers = sum(map(is_number, record.decode("latin-1").split()[1:200]))
    if n_numbers >= min(int(header[2]), 3) and not _CONTROL_BYTES.search(record):
        return False
    values = body.partition(b" ")[2][: 4 * int(header[2])]
    return source.suffix == ".bin" or bool(_CONTROL_BYTES.search(body)) or not values.partition(b"\n")[0].isascii()


def _start_of(line: str) -> str:
    return (line if len(line) <= _SAMPLE_LENGTH else line[:_SAMPLE_LENGTH].rsplit(" ", 1)[0]).strip(" \t")


def _text_format(source: Source) -> str:
    filled = (_start_of(line) for _, line in numbered_lines(source) if line.strip(" \t"))
    if not (lines := list(itertools.islice(filled, _SAMPLE_LINES))):
        raise source.error("is empty")
    if header := HEADER.fullmatch(lines[0]):
        rows = [re.split("[ \t]+", line) for line in lines[1:]]
        are_pairs = all(len(fields) == 2 and is_number(fields[0]) for fields in rows)
        is_matrix = (are_pairs and header[2] != "1") or header[1] == "0" if rows else source.options.queries
        if not is_matrix:
            return "word2vec"
    options = source.options
    table_options = (options.id_column, options.vector_columns, options.bias_column, options.header, options.delimiter)
    if source.suffix in (".csv", ".tsv") or any(option is not None for option in table_options):
        return "csv"
    # Tokens with tabs between their values are a table; so is a bare matrix, and anything under a header.
    starts_with_data = trailing_numbers(lines[0]) > 0 or any(
        "." in cell and is_number(cell) for cell in lines[0].split()
    )
    has_numbered_header = trailing_numbers(lines[0]) > 2 and is_counting(lines[0].split()) and " 0 " in lines[0]
    has_tokens = kind_of([re.split("[ \t]", line, maxsplit=1)[0] for line in lines]) not in ("integer", "number")
    is_glove = starts_with_data and not has_numbered_header and (has_tokens or source.suffix == ".vec")
    return "glove" if is_glove and find_delimiter(source) == " " else "csv"
