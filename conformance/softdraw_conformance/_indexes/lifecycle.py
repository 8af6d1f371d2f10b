"""An index over its life: built twice, searched from threads, retuned, saved, moved and loaded."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from softdraw import BuildContext, IndexPlugin
from softdraw.plugin import Float32
from softdraw.plugin.provisional import read_only
from softdraw_conformance._check import Check, require, unless
from softdraw_conformance._indexes.answers import N_ROWS, build, gaussian, named_checks, require_same, valid_search
from softdraw_conformance._indexes.effort import effort_buys_accuracy

# Wide rows with no structure make an approximate index miss, so that two different indexes give different answers.
_WIDTH = 48
_K = 10


def lifecycle_checks(plugin: IndexPlugin) -> list[Check]:
    unrepeatable = "" if plugin.capabilities.repeatable else "the backend declares repeatable=False"
    return [
        *named_checks(plugin, inputs_are_untouched),
        *unless(unrepeatable, named_checks(plugin, repeatable_builds)),
        *named_checks(plugin, search_settings, effort_buys_accuracy, save_move_and_load, threads),
    ]


def inputs_are_untouched(plugin: IndexPlugin, seed: int) -> None:
    """Native code ignores NumPy's read-only flag, so compare the values."""
    features, queries = _data(seed)
    typical, _ = _data(seed + 1)
    inputs = {"features": features, "queries": queries, "typical_queries": typical}
    before = {name: array.copy() for name, array in inputs.items()}
    index = build(plugin, features, BuildContext(seed=seed, typical_queries=read_only(typical)))
    index.search(queries, _K)
    for name, array in inputs.items():
        changed = int(np.sum(array != before[name]))
        require(changed == 0, f"the index modified its {name}", changed_values=changed)
    valid_search(index, features, queries, _K, exact=plugin.capabilities.exact)


def repeatable_builds(plugin: IndexPlugin, seed: int) -> None:
    features, queries = _data(seed)
    first, *others = (build(plugin, features, BuildContext(seed=seed, threads=count)) for count in (1, 1, 2))
    for other, which in zip(others, ("", " and different thread counts"), strict=True):
        require_same(first.search(queries, _K), other.search(queries, _K), f"two builds with one seed{which} differ")


def threads(plugin: IndexPlugin, seed: int) -> None:
    """The callers ask for different k, since libraries tend to keep such settings on the shared index."""
    features, queries = _data(seed)
    index = build(plugin, features, BuildContext(seed=seed, threads=2))
    alone = {k: valid_search(index, features, queries, k, exact=plugin.capabilities.exact) for k in (1, _K, 100)}
    ks = list(alone) * 4
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda k: index.search(queries.copy(), k), ks))
    for k, found in zip(ks, together, strict=True):
        require_same(alone[k], found, "searches from several threads at once differ from searches in turn")


def search_settings(plugin: IndexPlugin, seed: int) -> str:
    features, queries = _data(seed)
    index = build(plugin, features, BuildContext(seed=seed))
    before = index.search(queries, _K)
    listed = index.search_settings()
    require(len(listed) > 0, "search_settings lists nothing; [{}] means that there is no choice")
    for settings in json.loads(json.dumps(listed)):
        valid_search(index.with_settings(settings), features, queries[:8], _K, exact=plugin.capabilities.exact)
        require_same(before, index.search(queries, _K), f"with_settings({settings}) changed the original index")
    return f"{len(listed)} listed"


def save_move_and_load(plugin: IndexPlugin, seed: int) -> None:
    """Go round twice, since some libraries cannot save an index that they loaded."""
    features, queries = _data(seed)
    for rows, options in ((features, {}), (features, plugin.capabilities.check_options), (features[:3], {})):
        context = BuildContext(seed=seed, options=options)
        index = build(plugin, rows, context)
        before = index.search(queries, _K)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
            for trip in (1, 2):
                folder = Path(temporary, f"saved-{trip}")
                folder.mkdir()
                index.save(folder)
                folder = folder.rename(Path(temporary, f"déplacé {trip}"))
                saved = _contents(folder)
                pickles = [name for name, content in saved.items() if _is_pickle(content)]
                require(not pickles, "save wrote a pickle", files=pickles)
                index = type(index).load(folder, read_only(rows), context)
                require_same(before, index.search(queries, _K), f"answers changed after save and load number {trip}")
                require(_contents(folder) == saved, "load wrote into the saved folder", files=sorted(_contents(folder)))


def _data(seed: int) -> tuple[Float32, Float32]:
    random = np.random.default_rng(seed)
    return gaussian(random, N_ROWS, _WIDTH) + np.float32(0.5), gaussian(random, 32, _WIDTH)


def _contents(folder: Path) -> dict[str, bytes]:
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def _is_pickle(content: bytes) -> bool:
    """Go by the opcodes that open and close a pickle, or by the header of a NumPy file of objects."""
    if content.startswith(b"\x93NUMPY"):
        return b"'|O'" in content.partition(b"\n")[0]
    return content[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05") and content.endswith(b".")
