import numpy as np
import pytest

import softdraw
from cli.running import BIAS, FEATURES, QUERIES, WORDS


@pytest.fixture(scope="session")
def user_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    lines = (f"{word} {' '.join(map(str, row))}\n" for word, row in zip(WORDS, FEATURES, strict=True))
    (folder / "words.txt").write_text("".join(lines))
    (folder / "ids.txt").write_text("w1\nw2\nw3\n")
    (folder / "logits.csv").write_text("id,x,b\na,1,0\nb,0.5,-0.5\nc,-1,0\nd,0,-2\n")
    arrays = {"rows": FEATURES, "queries": QUERIES, "one": np.ones((1, 1)), "nan": FEATURES[:2] * np.nan}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    softdraw.LogLinear(FEATURES, bias=BIAS, ids=WORDS, backend="quantized", seed=4).save(folder / "index")
    softdraw.GumbelMIPS(FEATURES, ids=WORDS, n_samples=20, pool_factor=2, seed=0).save(folder / "gumbel")
    return folder


@pytest.fixture(autouse=True)
def in_user_folder(user_files, monkeypatch):
    monkeypatch.chdir(user_files)
