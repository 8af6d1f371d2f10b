"""Turn the WORKLOAD argument into arrays."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.memory import available_bytes, in_units
from softdraw._base.types import Array, Float32
from softdraw._base.validate import as_bias, as_features
from softdraw._cli.file_options import FileOptions, QueryOptions
from softdraw._cli.suggestions import suggest_name
from softdraw.plugin import map_array
from softdraw_benchmarks import synthetic
from softdraw_benchmarks.harness import language_models, words
from softdraw_benchmarks.workload import Workload

_SYNTHETIC = {"clustered": synthetic.clustered, "flat": synthetic.flat, "unboundable": synthetic.unboundable}
_WORDS = ("words", "words-cosine")
_DEFAULT_ROWS = 100_000
_DEFAULT_WIDTH = 128
_FEWEST_TO_SPLIT = 32


def open_workload(source: str, reading: FileOptions, queries: QueryOptions, temperature: float, seed: int) -> Workload:
    """Return the workload that `source` names, checked, with `temperature` folded into its queries and bias."""
    if not 0 < temperature < np.inf:
        raise InputError(f"--temperature must be a finite number above 0, not {temperature!r}")
    found = _open(source, reading, queries.path is not None, seed)
    features = as_features(found.features)
    width = features.shape[1]
    if queries.path is not None:
        given = queries.read(width).features
        kept = len(given) if len(given) < _FEWEST_TO_SPLIT else len(given) // 2
        found = dataclasses.replace(found, queries=given[:kept], typical=given[kept:] if kept < len(given) else None)

    def scaled(thetas: Array, name: str) -> Float32:
        checked = as_features(np.atleast_2d(thetas), name, width=width)
        return as_features(checked.astype(np.float64) / temperature, f"{name} over the temperature")

    return Workload(
        features,
        scaled(found.queries, "queries"),
        None if found.typical is None else scaled(found.typical, "typical queries"),
        None if found.bias is None else as_bias(found.bias, len(features)) / temperature,
    )


def short_name(source: str) -> str:
    """Return a name for reports that gives away no folder of the user's."""
    kind, colon, rest = source.partition(":")
    if kind in (*_SYNTHETIC, *_WORDS, *language_models.MODELS):
        return f"{kind}:{Path(rest).name}" if colon and kind not in _SYNTHETIC else kind
    return Path(source).resolve().name


def _open(source: str, reading: FileOptions, has_queries: bool, seed: int) -> Workload:
    kind, _, rest = source.partition(":")
    if kind in _WORDS:
        if not rest:
            raise InputError(f"give the vectors too, as {kind}:PATH, where PATH is a file or a spaCy model's folder")
        path = Path(rest).expanduser()
        rows = words.spacy_vectors(path) if path.is_dir() else reading.read(path).features
        return words.word_workload(as_features(rows), cosine=kind == "words-cosine", seed=seed)
    is_folder = (Path(source) / "features.npy").is_file()
    if reading.given and (is_folder or kind in _SYNTHETIC or kind in language_models.MODELS):
        raise InputError(f"{reading.given[0]} says how to read a vector file, and {source!r} is not one")
    if kind in _SYNTHETIC:
        return _SYNTHETIC[kind](*_size(rest), seed)
    if kind in language_models.MODELS:
        return language_models.output_layer(kind, rest or None, seed)
    if is_folder:
        return _folder(Path(source), has_queries)
    if not Path(source).exists():
        names = ", ".join([*_SYNTHETIC, *(f"{name}:PATH" for name in _WORDS), *language_models.MODELS])
        advice = suggest_name(kind, [*_SYNTHETIC, *_WORDS, *language_models.MODELS])
        raise InputError(f"{source!r} is no file or folder, and no built-in workload: those are {names}{advice}")
    if not has_queries:
        raise InputError(f"give queries for {source} with --queries, or have them made with words:{source}")
    vectors = reading.read(source)
    return Workload(vectors.features, vectors.features[:0], bias=vectors.bias)


def _size(text: str) -> tuple[int, int]:
    if not text:
        return _DEFAULT_ROWS, _DEFAULT_WIDTH
    match = re.fullmatch(r"(\d{1,15})([km]?)(?:x(\d{1,9}))?", text.lower())
    if match is None:
        raise InputError(f"a size is ROWS or ROWSxWIDTH, such as 50000, 1m or 200kx64, not {text!r}")
    n_rows = int(match[1]) * {"": 1, "k": 10**3, "m": 10**6}[match[2]]
    width = int(match[3] or _DEFAULT_WIDTH)
    if n_rows < 1 or width < 2:
        raise InputError(f"a synthetic catalogue needs at least 1 row and 2 columns, not {text!r}")
    if (needed := 4 * n_rows * width) > (available := available_bytes()):
        raise InputError(f"{n_rows:,} x {width} takes {in_units(needed)}, but {in_units(available)} is available")
    return n_rows, width


def _folder(folder: Path, has_queries: bool) -> Workload:
    paths = {field.name: folder / f"{field.name}.npy" for field in dataclasses.fields(Workload)}
    arrays = {name: map_array(path) for name, path in paths.items() if path.exists()}
    if "queries" not in arrays and not has_queries:
        raise InputError(f"{folder} has no queries.npy; add it, or give --queries")
    arrays.setdefault("queries", np.empty(0))
    return Workload(**arrays)
