import numpy as np
import pytest

from sharding.clusters import local_client
from softdraw.distributed import ShardedLogLinear
from support.models import catalogue, kept_to_index


@pytest.fixture(scope="session")
def client():
    with local_client(2, processes=True) as shared:
        yield shared


class Uneven:
    """Shards of 700, 1, 0, 40, 9 and 450 rows. The fourth has most of the mass, and the fifth has none."""

    cuts = (700, 701, 701, 741, 750)

    def __init__(self):
        self.features, _, self.queries = catalogue("plain", n_rows=1200, width=32)
        self.theta = self.queries[0]
        self.bias = np.random.default_rng(1).standard_normal(1200) / 2
        self.bias[700] += 4
        self.bias[701:741] += 6
        self.bias[741:750] = -np.inf

    def model(self, client, **arguments):
        return ShardedLogLinear(np.split(self.features, self.cuts), client=client, bias=self.bias, seed=0, **arguments)


@pytest.fixture(scope="session")
def uneven():
    return Uneven()


@pytest.fixture(scope="session")
def exact(client, uneven):
    with uneven.model(client) as model:
        yield model


@pytest.fixture(scope="session")
def indexed(client, uneven):
    with uneven.model(client, backend="quantized") as model:
        kept_to_index(model)
        yield model


@pytest.fixture(params=["exact", "indexed"])
def model(request):
    return request.getfixturevalue(request.param)
