"""The examples and the benchmark run."""

import dataclasses
import re
import runpy
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from softdraw import SoftdrawError
from softdraw_benchmarks.structures import __main__ as benchmark
from softdraw_benchmarks.structures import comparison, plain

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("name", "steps", "figure", "least"),
    [
        ("explain_with_top_k", 3, r"precision ([\d.]+)", 0.01),
        ("generation_order", 3, r"learned: ([\d.]+)", 4),
        ("latent_tree", 80, r"true arcs: ([\d.]+)", 0.7),
        ("tree_autoencoder", 40, r"learned prior: .* true arcs ([\d.]+)", 0.5),
        ("estimator_variance", 3, r"relax: variance ([\d.]+)", 1),
    ],
)
def test_an_example_reports_and_plots(name, steps, figure, least, tmp_path):
    main, plot = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"], tmp_path / "plot.png"
    result = CliRunner().invoke(main, ["--steps", str(steps), "--plot", str(plot)], catch_exceptions=False)
    assert float(re.search(figure, result.output)[1]) > least
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_compares_baselines_that_agree(monkeypatch):
    monkeypatch.setattr(comparison, "CASES", [dataclasses.replace(case, n=14) for case in comparison.CASES])
    result = CliRunner().invoke(benchmark.main, ["--batch", "10", "--turns", "1"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert [line.split()[1] for line in result.output.splitlines()[2:]] == [case.name for case in comparison.CASES]


def test_the_benchmark_refuses_a_baseline_that_does_less():
    case = comparison.Case("permutation", 5, {"lazy": lambda scores, noise: plain.permutation(scores / 2, noise)})
    with pytest.raises(SoftdrawError, match="lazy baseline"):
        comparison.measure(case, 2, 1)
