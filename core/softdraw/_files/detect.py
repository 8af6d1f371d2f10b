"""Recognise a file's format: by its content where that is clear, and otherwise by its name."""

import itertools
import re

from softdraw._files.arrays.fvecs import looks_like_fvecs
from softdraw._files.arrays.npy import FBIN_TYPES, require_npz
from softdraw._files.lines import numbered_lines, text_start
from softdraw._files.source import Source
from softdraw._files.tables.cells import is_number, kind_of
from softdraw._files.tables.layout import are_glued, is_counting
from softdraw._files.tables.records import find_delimiter
from softdraw._files.words import HEADER, trailing_numbers

_SIGNATURES = {
    rb"\x93NUMPY": "npy",
    rb"(?s)PK\x03\x04.{26}[^/]*/data\.pkl|\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": "pytorch",
    rb"PK\x03\x04|PK\x05\x06": "npz",
    rb"PAR1\x15": "parquet",
    rb"(?s)ARROW1\0\0|\xff{4}...\0": "arrow",
    rb"\x89HDF\r\n\x1a\n": "hdf5",
    rb"(?s).{4}\0{4}\{": "safetensors",
}
_SUFFIXES = {
    **{f".{name}": name for name in ("npy", "npz", "safetensors", "parquet", "fvecs", "hdf5", "arrow")},
    **{".h5": "hdf5", ".pq": "parquet", ".ivecs": "fvecs", ".bvecs": "fvecs", ".feather": "arrow"},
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
    rb"FEA1\0": "is a Feather file of version 1; save it again with a current library",
    rb"GGUF[\x01-\x09]\x00": "is a GGUF model; save its embeddings as safetensors or .npy",
    rb"\xd0\xcf\x11\xe0": "is an Excel workbook; save the sheet as CSV",
    rb"SQLite format 3\x00": "is an SQLite database; export the table as CSV or Parquet",
}
_JSON = re.compile(r'\{\s*"(?:[^"\\\n]|\\.)*"\s*:|\[\s*[\[{]')
_JSON_OF_IDS = re.compile(rf'{_JSON.pattern}|\[\s*["\d][^\n]*,[^\n]*\]')
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19]")
_TABLE_OPTIONS = ("id_column", "vector_columns", "attributes", "header", "delimiter")
_SAMPLE_LINES = 40
_SAMPLE_LENGTH = 20_000


def binary_format(source: Source) -> str | None:
    """Return the format of a file that is not text, or None for text and word2vec binary."""
    if source.path.is_dir():
        return "parquet"  # its parts may be Arrow files too
    if source.suffix in FBIN_TYPES:  # it starts with its number of rows, which may look like any signature
        return "fbin"
    for pattern, name in _SIGNATURES.items():
        if re.match(pattern, source.head):
            if name == "npz":
                require_npz(source)
            return name
    for pattern, cause in _OTHER_FORMATS.items():
        if re.match(pattern, source.head):
            raise source.error(cause)
    if source.suffix in _SUFFIXES and source.head:
        return _SUFFIXES[source.suffix]
    return "fvecs" if source.options.encoding is None and looks_like_fvecs(source.head) else None


def detect_format(source: Source) -> str:
    if (name := source.options.format) not in (None, "parquet", "arrow") and source.path.is_dir():
        raise source.error(f"is a folder, not a {name} file")
    return name or binary_format(source) or ("word2vec-binary" if _is_word2vec_binary(source) else _text_format(source))


def is_json(source: Source) -> bool:
    """Whether a text file is JSON. A bare list of numbers reads as well as text; one of ids does not."""
    start = _JSON_OF_IDS if source.options.of_ids else _JSON
    return source.suffix in (".json", ".jsonl", ".ndjson") or bool(start.match(text_start(source)))


def _is_word2vec_binary(source: Source) -> bool:
    first_line, _, body = source.head.partition(b"\n")
    if not (header := HEADER.fullmatch(first_line.decode("latin-1"))):
        return False
    record = body.lstrip(b"\r\n").partition(b"\n")[0]
    n_numbers = sum(map(is_number, record.decode("latin-1").split()[1:200]))
    if n_numbers >= min(int(header[2]), 3) and not _CONTROL_BYTES.search(record):
        return False
    values = body.partition(b" ")[2][: 4 * int(header[2])]
    return source.suffix == ".bin" or bool(_CONTROL_BYTES.search(body)) or not values.partition(b"\n")[0].isascii()


def _text_format(source: Source) -> str:
    options = source.options
    if text_start(source) and is_json(source):
        return "json"
    filled = (line.strip(" \t") for _, line in numbered_lines(source) if line.strip(" \t"))
    starts = (line if len(line) <= _SAMPLE_LENGTH else line[:_SAMPLE_LENGTH].rsplit(" ", 1)[0] for line in filled)
    if not (lines := list(itertools.islice(starts, _SAMPLE_LINES))):
        raise source.error("is empty")
    rows = [re.split("[ \t]+", line) for line in lines]
    if header := HEADER.fullmatch(lines[0]):
        are_pairs = all(len(fields) == 2 and is_number(fields[0]) for fields in rows)
        if not ((are_pairs and header[2] != "1") or header[1] == "0" if rows[1:] else options.queries):
            return "word2vec"
    names_a_bias = options.bias_column is not None and options.bias_column is not False
    has_table_option = names_a_bias or any(getattr(options, name) is not None for name in _TABLE_OPTIONS)
    if source.suffix in (".csv", ".tsv") or has_table_option or options.query_columns:
        return "csv"
    # Tokens with tabs between their values are a table; so is a bare matrix, and anything under a header.
    tokens = [fields[0] for fields in rows]
    n_values = trailing_numbers(lines[0])
    starts_with_data = n_values or any("." in cell and is_number(cell) for cell in rows[0])
    has_numbered_header = n_values > 2 and is_counting(rows[0]) and " 0 " in lines[0]
    has_tokens = source.suffix == ".vec" or not (kind_of(tokens) in ("integer", "number") or are_glued(tokens))
    if not starts_with_data or has_numbered_header or not has_tokens:
        return "csv"
    has_one_tab = n_values > 1 and lines[0].count("\t") == 1 and n_values == len(lines[0].partition("\t")[2].split())
    is_spaced = source.suffix == ".vec" and n_values == len(rows[0]) - 1 and "\t" not in lines[0]
    return "glove" if has_one_tab or is_spaced or find_delimiter(source) == " " else "csv"
