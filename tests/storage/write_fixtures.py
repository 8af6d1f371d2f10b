"""Write the folders of the newest format: `python tests/storage/write_fixtures.py`.

Every later release must open them as they are, so this adds missing folders and never replaces one.
"""

from pathlib import Path

import numpy as np

import softdraw
from softdraw._storage.manifest import FORMAT

FIXTURES = Path(__file__).parent / "fixtures"
# More than twice the 256 rows that a search is asked for, or it would turn to the dense product.
N_ROWS, WIDTH = 520, 8
SETTINGS = {"scan": 0.5, "spread": 6.0}


def numbers(shape, seed):
    """Return sixteenths from −1 to 1. The legacy generator is the one whose stream NumPy never changes."""
    return np.random.RandomState(seed).randint(-16, 17, shape) / 16


FEATURES, BIAS, NEW_ROWS, QUERIES = (
    numbers(shape, seed) for seed, shape in enumerate([(N_ROWS, WIDTH), N_ROWS, (3, WIDTH), (16, WIDTH)])
)
BIAS[7] = -np.inf
# Wide enough for a short code beside the whole one. The first release saved these too, as format-1-wide.
WIDE_FEATURES, WIDE_QUERIES = numbers((100, 64), 4), numbers((16, 64), 5)
WORDS = [f"é{row}" for row in range(N_ROWS)]
NUMBERS = 1000 - 3 * np.arange(N_ROWS)

ATTRIBUTES = {
    "brand": [f"brand {row % 3}" if row % 5 else None for row in range(N_ROWS)],
    "price": [row / 4 if row % 7 else np.nan for row in range(N_ROWS)],
    "ad": [row % 2 == 0 for row in range(N_ROWS)],
}


def shop():
    """Half precision, text ids and attributes, with a change of each kind."""
    half = FEATURES.astype(np.float16)
    model = softdraw.LogLinear(half, bias=BIAS, ids=WORDS, attributes=ATTRIBUTES, backend="quantized", seed=2)
    model.add(["new"], NEW_ROWS[:1], [2.0], attributes={"brand": ["other"], "price": [9.5], "ad": [True]})
    model.update(WORDS[1:2], attributes={"price": 99.0})
    model.remove(WORDS[:1])
    return model


def models():
    changed = softdraw.LogLinear(FEATURES, bias=BIAS, ids=WORDS, backend="quantized", typical_queries=QUERIES, seed=1)
    changed.add(["new", "newer"], NEW_ROWS[:2], [2.0, 1.0])
    changed.update(WORDS[10:11], NEW_ROWS[2:])
    changed.remove(WORDS[:5])
    return {
        "quantized": changed._with_settings(SETTINGS),
        "quantized-wide": softdraw.LogLinear(WIDE_FEATURES, backend="quantized", seed=0),
        "shop": shop(),
        "naive": softdraw.LogLinear(FEATURES, backend="naive"),
        "hskm": softdraw.LogLinear(FEATURES, bias=BIAS, ids=NUMBERS, backend="hskm", options={"leaf_size": 16}, seed=0),
        "lsh": softdraw.LogLinear(FEATURES, backend="lsh", options={"bits": 128}, seed=0),
        "gumbel": softdraw.GumbelMIPS(
            FEATURES[:40], n_samples=50, pool_factor=2, bias=BIAS[:40], ids=WORDS[:40], seed=0
        ),
    }


if __name__ == "__main__":
    folder = FIXTURES / f"format-{FORMAT}"
    folder.mkdir(exist_ok=True)
    for name, model in models().items():
        if not (folder / name).exists():
            model.save(folder / name)
            (folder / name / "softdraw.lock").unlink()
