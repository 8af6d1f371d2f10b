"""Fill Numba's cache with the kernels that most tests use."""

import numpy as np

import softdraw

if __name__ == "__main__":
    features = np.random.default_rng(0).standard_normal((20_000, 128), dtype=np.float32) / 4
    for backend in ("quantized", "naive"):
        model = softdraw.LogLinear(features, backend=backend, threads=1)
        model.sample(features[0], 100)
        model.sample(features[:8], seed=range(8))
        model.expectation(features[0], rtol=0.5)
        model.add([-1], features[:1])
        model.sample(features[0], allow=np.arange(19_000))
