"""Small models, and comparisons of them, that the tests of saving share."""

import json
import multiprocessing

import numpy as np

import softdraw
from softdraw._storage.checksums import describe_files
from support.models import IndexOnlyModel, build, catalogue, kept_to_index

BACKENDS = ["naive", "quantized", "faiss", "scann", "nmslib", "hskm", "lsh"]
# Enough rows that no search library is skipped for the dense product.
N_ROWS, WIDTH = 800, 16
FEATURES, BIAS, QUERIES = catalogue("biased", N_ROWS, WIDTH)
WORDS = [f"item-{row}" for row in range(N_ROWS)]


def small_model(backend="quantized", **arguments):
    return build(FEATURES, backend, **{"bias": BIAS, "threads": 1, **arguments})


def reloaded(model, folder):
    model.save(folder)
    return opened_like(model, folder)


def opened_like(model, folder):
    """Load a folder, and keep the result on its index if `model` is."""
    loaded = softdraw.load(folder, threads=1)
    return kept_to_index(loaded) if isinstance(model, IndexOnlyModel) else loaded


def answers(model):
    """Return what a model holds and its seeded results, as plain values."""
    if isinstance(model, softdraw.GumbelMIPS):
        draws, estimate, state = model.sample(QUERIES, seed=1), model.inverse_partition(QUERIES, seed=2), []
    else:
        draws, estimate = model.sample(QUERIES, 20, seed=1), model.log_partition(QUERIES[:2], seed=2)
        state = [model.bias.tolist(), model.sample(QUERIES[0], 5, replace=False, seed=3).ids.tolist()]
    held = [repr(model), model.ids.dtype, model.ids.tolist(), model.features.tobytes(), *state]
    return [*held, draws.ids.tolist(), draws.logits.tolist(), draws.guarantee, draws.version, estimate.value.tolist()]


def data_folder(folder):
    return folder / json.loads((folder / "softdraw.json").read_text())["data"]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def reseal(folder):
    """Make the manifest agree with the files, as another program that writes the format would."""
    edit_json(folder / "softdraw.json", files=describe_files(data_folder(folder)))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def mapped_file(array):
    """Return the path of the file that an array maps, or None."""
    while array is not None and not isinstance(array, np.memmap):
        array = getattr(array, "base", None)
    return None if array is None else array.filename


def in_a_fork(function, *arguments):
    """Run a function in a child process, and return its exit code: None if it hangs."""
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join(120)
    child.kill()
    return child.exitcode
