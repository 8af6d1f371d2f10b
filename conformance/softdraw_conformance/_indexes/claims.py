"""The optional promises of a backend, each of which lets softdraw skip some work."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import softdraw
from softdraw import BuildContext, IndexPlugin
from softdraw.plugin import Array, Float32, generator
from softdraw.plugin.provisional.envelopes import only_route
from softdraw_conformance._check import Check, NotApplicableError, require, unless
from softdraw_conformance._indexes.answers import N_ROWS, build, gaussian, index_type, named_checks, recall
from softdraw_conformance._indexes.bound_readings import Questions
from softdraw_conformance._indexes.catalogues import Catalogue
from softdraw_conformance._indexes.damaged_files import damaged_files

_WIDTH = 64
_K = 10
# More than the changes that a model keeps beside its index, and fewer than would make it build again.
_N_ABSORBED = 1100


def claim_checks(plugin: IndexPlugin) -> list[Check]:
    declared = plugin.capabilities
    kind = index_type(plugin)
    optional = (
        (dense_has_no_index, declared.dense, "the backend does not declare dense"),
        (damaged_files, declared.checks_files, "the backend does not declare checks_files"),
        (removed_rows, kind.without is not softdraw.MIPSIndex.without, "the class does not define without"),
        (half_precision, kind.reads_stored_features, "the class does not set reads_stored_features"),
        (absorbed_rows, hasattr(kind, "absorbing"), "the class does not define absorbing"),
    )
    return [
        check
        for function, is_claimed, reason in optional
        for check in unless("" if is_claimed else reason, named_checks(plugin, function))
    ]


def dense_has_no_index(plugin: IndexPlugin, seed: int) -> None:
    """Callers use their own product in its place, and its saved folder may be lost."""
    require(plugin.capabilities.exact, "a backend that declares dense must be exact")
    features, queries = _data(seed)
    index = build(plugin, features, BuildContext(seed=seed))
    if plugin.capabilities.bounds:
        reading = Questions(Catalogue(features, queries), generator(seed, "dense"), few=True).read(index)
        require(not reading.n_answered, "a backend that declares dense bounds its rows", queries=reading.n_answered)
    with tempfile.TemporaryDirectory() as temporary:
        index.save(Path(temporary))
        files = sorted(file.name for file in Path(temporary).iterdir())
        require(not files, "a backend that declares dense saves files", files=files)


@only_route("index")
def removed_rows(plugin: IndexPlugin, seed: int) -> None:
    """A saved model holds other features in the place of a removed item's, and `without` promises to bear that."""
    features, queries = _data(seed)
    removed = np.unique((queries @ features.T).argmax(axis=1))
    if build(plugin, features, BuildContext(seed=seed)).without(removed) is None:
        raise NotApplicableError("without returns None")
    model = _model(plugin, features, seed)
    model.remove(removed)
    before = model.sample(queries, 100, seed=seed).ids
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        model.save(Path(temporary, "model"))
        loaded: Any = softdraw.load(Path(temporary, "model"), threads=1)
        changed = int((loaded.sample(queries, 100, seed=seed).ids != before).any(axis=1).sum())
    require(not changed, "seeded draws change when a model with removed items is saved and loaded", queries=changed)


@only_route("index")
def half_precision(plugin: IndexPlugin, seed: int) -> None:
    features, queries = _data(seed)
    halves = features.astype(np.float16)
    _require_best(_model(plugin, halves, seed), halves.astype(np.float32), queries, "over float16 features")


@only_route("index")
def absorbed_rows(plugin: IndexPlugin, seed: int) -> None:
    features, queries = _data(seed, N_ROWS + _N_ABSORBED)
    model = _model(plugin, features[:N_ROWS], seed)
    model.add(np.arange(N_ROWS, len(features)), features[N_ROWS:])
    _require_best(model, features, queries, "after the index has absorbed new rows")


def _data(seed: int, n_rows: int = N_ROWS) -> tuple[Float32, Float32]:
    random = generator(seed, "claims")
    return gaussian(random, n_rows, _WIDTH), gaussian(random, 16, _WIDTH) / np.float32(4)


def _model(plugin: IndexPlugin, features: Array, seed: int) -> softdraw.LogLinear:
    options = dict(plugin.capabilities.check_options)
    return softdraw.LogLinear(features, backend=plugin.name, options=options, threads=1, seed=seed)


def _require_best(model: softdraw.LogLinear, features: Float32, queries: Float32, when: str) -> None:
    best = model.top(queries, _K)
    share = recall(best.ids, features, queries)
    # A certified model may lose a row once in a million, so only many losses count against it.
    least = {"exact": 1.0, "certified": 0.9, "approximate": 0.5}[best.guarantee]
    require(share >= least, f"the best rows are not found {when}", recall=share, least=least)
