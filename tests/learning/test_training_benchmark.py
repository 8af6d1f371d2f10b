"""The training benchmark, at a tiny size, and the baseline that it measures against."""

import itertools
import re

import pytest
import torch
from click.testing import CliRunner

from softdraw_benchmarks.training import runs, steps
from softdraw_benchmarks.training.__main__ import main
from softdraw_benchmarks.training.tasks import Classes
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from support.layers import dense_loss, problem


def test_the_command_reports_every_loss_on_both_tasks(tmp_path):
    (tmp_path / "text").write_text("the cat sat on the mat. " * 500)
    flags = ["--seconds", 0.01, "--classes", 300, "--candidates", 50, "--processes", 1, "--text", tmp_path / "text"]
    result = CliRunner().invoke(main, [*map(str, flags), "--plot", str(tmp_path / "plot.png")], catch_exceptions=False)
    assert [result.output.count(f"| {name} |") for name in ("dense", "sampled softmax", "n_candidates", "rtol")] == [
        2
    ] * 4
    assert result.output.count("at the end") == 2
    assert (tmp_path / "plot.png").exists()


def test_every_run_starts_from_the_dense_loss_and_lowers_it():
    task = Classes(300)
    curves = runs.train(task, runs.losses_for(task, 50, 0.1), 10, itertools.count().__next__)
    torch.manual_seed(0)
    encoder, layer, _ = task.model()
    start = dense_loss(layer, encoder(task.held_out[0]), task.held_out[1]).item()
    for curve in curves.values():
        assert [check.steps for check in curve] == list(range(11))
        assert curve[-1].loss < curve[0].loss == pytest.approx(start, abs=1e-4)


def test_the_lag_is_taken_at_equal_times_from_the_first_tenth_on():
    ours = [runs.Check(0, 0, 9), runs.Check(1, 1, 5), runs.Check(20, 2, -14)]
    assert runs.lag(ours, [runs.Check(0, 0, 4), runs.Check(10, 1, 4)], 10) == pytest.approx((1, -8))


def test_the_baseline_has_an_unbiased_z_only_with_its_correction():
    """The false-alarm rate is about 1e-9."""
    torch.manual_seed(0)
    layer, queries, targets = problem(n_classes=100)
    given, law = (layer.requires_grad_(False), queries[:1], targets[:1]), layer.bias.softmax(0)

    def require_unbiased(law):
        ratios = [runs.sampled_softmax(*given, distribution=law, size=50).exp().item() for _ in range(400)]
        require_mean(ratios, dense_loss(*given).exp().item(), "Z")

    require_unbiased(law)
    with pytest.raises(Violation):
        require_unbiased(2 * law)


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["slates", "clustered:3000x16"], r"times as fast\ngradient error: [0-4]\.\d% for the batch"),
        (["evaluation", "clustered:3000x16"], r"loss: (\d\.\d\d)\d+, and dense \1"),
        (["heads", "300x8x4", "--steps", "2"], r"\n +300 +8 +4 +\d"),
        (["heads", "300x8"], "is not CLASSESxWIDTHxBATCH"),
        (["slates", "nowhere"], "no built-in workload"),
    ],
)
def test_single_steps_are_timed_beside_a_dense_reference_that_agrees(arguments, line):
    output = CliRunner().invoke(steps.main, ["--threads", str(torch.get_num_threads()), *arguments]).output
    assert re.search(line, output), output
