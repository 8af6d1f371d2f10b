import math

import pytest
from hypothesis import HealthCheck, settings

# Derandomised, so that a run never depends on luck; no deadline, since a first call may compile a kernel.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def index_only(monkeypatch):
    """Fail if a model with an index of its own turns to the dense product."""

    from softdraw._race import routes
    from softdraw._race.planning import Step

    on_products = routes._STEPS[Step.DENSE]

    def guarded(groups, rows, execution):
        assert rows.bounds.fill_cost == math.inf, "the dense fallback was taken"
        return on_products(groups, rows, execution)

    monkeypatch.setitem(routes._STEPS, Step.DENSE, guarded)


@pytest.fixture(scope="module")
def indexed_views():
    """Make even a small view gather the index's sign codes, or be masked, where it would do with less."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("softdraw_plugins.quantized.bounds._DRAW_ROUNDS_COST", -math.inf)
        patch.setattr("softdraw._catalogue.subsets._MOST_COPIED_BYTES", 0)
        yield
