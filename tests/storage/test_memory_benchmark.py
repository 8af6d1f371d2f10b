import pytest
from click.testing import CliRunner

import softdraw
from softdraw._loglinear.methods import SoftmaxModel
from softdraw_benchmarks import memory


def test_the_benchmark_covers_every_method():
    public = {name for name in vars(SoftmaxModel) if not name.startswith("_") and hasattr(softdraw.LogLinear, name)}
    assert public <= memory._METHODS.keys()


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_the_benchmark_passes_a_flat_method_and_fails_one_that_grows(monkeypatch):
    monkeypatch.setattr(memory, "peak_bytes", lambda: sum(held))
    held = [100_000_000]
    monkeypatch.setitem(memory._METHODS, "top", lambda _, queries: held.append(10_000_000 * len(queries)))
    for method, code in [("entropy", 0), ("top", 1)]:
        done = CliRunner().invoke(memory.main, ["--rows", "300", "--queries", "2", "40", "--method", method])
        assert done.exit_code == code
        assert [line.split()[:2] for line in done.stdout.splitlines()[2:4]] == [
            ["naive", method],
            ["quantized", method],
        ]


def test_the_peak_counts_what_has_been_freed():
    block = b"x" * 50_000_000
    during = memory.peak_bytes()
    del block
    assert during > 50_000_000
    assert memory.peak_bytes() > during - 10_000_000  # the kernel's count is rough
