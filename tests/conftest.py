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
    from softdraw._race.solver import Solver

    solve_densely = Solver._solve_densely

    def guarded(self, *arguments):
        assert self.bounds.fill_cost == math.inf, "the dense fallback was taken"
        solve_densely(self, *arguments)

    monkeypatch.setattr(Solver, "_solve_densely", guarded)


@pytest.fixture(scope="module")
def indexed_views():
    """Make even a small view gather the index's codes, where it would copy the features."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("softdraw._catalogue.subsets.MOST_COPIED_BYTES", 0)
        yield
