"""Hold a backend to `checks_files`: with `verify=False`, any damage that keeps a file's size reaches its `load`."""

import functools
import io
import multiprocessing
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from softdraw import BuildContext, IndexPlugin, MIPSIndex, Neighbors
from softdraw.plugin import Float32, SoftdrawError, generator
from softdraw.plugin.provisional import read_only
from softdraw_conformance._check import require
from softdraw_conformance._indexes.answers import build, gaussian, index_type

_SHAPE = (3000, 64)
_SMALLER_SHAPE = (700, 24)
_K = 10
_LONGEST_TRIAL_SECONDS = 30.0
_SHORTER = "a header that gives half the length"
# Read as integers, these bytes are a huge number, a hugely negative one, and −1. The last is NaN as a float.
_FILLS = (0x7F, 0x80, 0xFF)
_SHORT_RUN_BYTES = 256


def damaged_files(plugin: IndexPlugin, seed: int) -> str:
    """Damage only the files that grow with the catalogue, since softdraw always compares a small file's checksum."""
    random = generator(seed, "damaged files")
    features = read_only(gaussian(random, *_SHAPE))
    queries = gaussian(random, 16, _SHAPE[1]) / np.float32(4)
    context = BuildContext(seed=seed)
    index = build(plugin, features, context)
    due = index.search(queries.copy(), _K)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        whole, smaller, damaged = (Path(temporary, name) for name in ("whole", "smaller", "damaged"))
        whole.mkdir()
        smaller.mkdir()
        index.save(whole)
        build(plugin, gaussian(random, *_SMALLER_SHAPE), context).save(smaller)
        shutil.copytree(whole, damaged)
        # Whatever loading compiles or imports is then ready in each forked process.
        index_type(plugin).load(whole, features, context).search(queries.copy(), _K)
        load = functools.partial(index_type(plugin).load, damaged, features, context)
        smaller_sizes = _sizes(smaller)
        growing = [name for name, size in _sizes(whole).items() if size > smaller_sizes.get(name, 0)]
        for name in growing:
            content = (whole / name).read_bytes()
            for damage, changed in _damages(content):
                (damaged / name).write_bytes(changed)
                harm = _isolated(functools.partial(_harm, load, queries, due if damage == _SHORTER else None))
                require(not harm, f"load accepts a damaged file, and then {harm}", file=name, damage=damage)
            (damaged / name).write_bytes(content)
    return f"safe under damage to each of {len(growing)} files" if growing else "no file grows with the catalogue"


def _harm(load: Callable[[], MIPSIndex], queries: Float32, due: Neighbors | None) -> str:
    """Load a damaged folder and search it. Say what went wrong, if anything.

    Wrong codes may give poor rows, which only a checksum could prevent. So the answer must be `due` only after damage
    that `load` can see.
    """
    with warnings.catch_warnings(action="ignore"):
        try:
            index = load()
        except Exception:  # any refusal keeps the promise
            return ""
        try:
            rows = index.search(queries.copy(), _K).rows
        except Exception as error:
            is_clear = isinstance(error, SoftdrawError) and due is None
            return "" if is_clear else " ".join(f"search raises {type(error).__name__}: {error}".split())
    if rows.min() < -1 or rows.max() >= _SHAPE[0]:
        return "search returns a row that does not exist"
    return "" if due is None or np.array_equal(rows, due.rows) else "search gives other answers"


def _damages(content: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield a description and the damaged content, which has the same size."""
    start = 0
    if content.startswith(b"\x93NUMPY\x01\x00"):
        file = io.BytesIO(content)
        np.lib.format.read_magic(file)
        shape = np.lib.format.read_array_header_1_0(file)[0]
        start = file.tell()
        if shape and shape[0] > 1:
            length = str(shape[0])
            half = str(shape[0] // 2).rjust(len(length))
            yield _SHORTER, content.replace(f"'shape': ({length}".encode(), f"'shape': ({half}".encode(), 1)
    # Both ends are spared, so that a test of only the first or the last entry is not enough. The short run is likely
    # to spare the largest entry too.
    quarter = (len(content) - start) // 32 * 8
    first = start + quarter
    for n_bytes in sorted({2 * quarter, min(2 * quarter, _SHORT_RUN_BYTES)}):
        for fill in _FILLS:
            changed = content[:first] + bytes([fill]) * n_bytes + content[first + n_bytes :]
            yield f"{n_bytes} bytes in the middle set to the byte {fill:#x}", changed


def _isolated(trial: Callable[[], str]) -> str:
    """Run a trial in a process of its own, since native code may crash on it. Only Linux forks safely."""
    if sys.platform != "linux":
        return trial()
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=lambda: writer.send(trial()))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about forking beside idle threads
        process.start()
    writer.close()
    try:
        return str(reader.recv()) if reader.poll(_LONGEST_TRIAL_SECONDS) else "search never returns"
    except EOFError:
        return "the process crashes"
    finally:
        reader.close()
        process.kill()
        process.join()


def _sizes(folder: Path) -> dict[str, int]:
    return {str(file.relative_to(folder)): file.stat().st_size for file in sorted(folder.rglob("*")) if file.is_file()}
