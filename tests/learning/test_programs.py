"""The experiments and the examples, at tiny sizes."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from softdraw_benchmarks.experiments.__main__ import main as experiments
from support.models import catalogue

ROOT = Path(__file__).parents[2]


@pytest.fixture
def experiment(tmp_path):
    np.save(tmp_path / "rows.npy", 6 * catalogue("flat", 300, 16)[0])
    (tmp_path / "ids.json").write_text(json.dumps([f"w{row}" for row in range(300)]))

    def run(command, name, *flags):
        given = [command, tmp_path / "rows.npy", "--ids", tmp_path / "ids.json", "--out", tmp_path, *flags]
        result = CliRunner().invoke(experiments, list(map(str, given)), catch_exceptions=False)
        if name is None:
            return result
        assert (tmp_path / f"{name}.md").read_text("utf-8") in result.output
        return list(json.loads((tmp_path / f"{name}.json").read_text()).values())

    return run


def test_figures(experiment, tmp_path, monkeypatch):
    monkeypatch.setattr("softdraw._gumbel.model.available_bytes", lambda: 1 << 30)  # slow, and asked at each build
    flags = "--context", "w1 w2", "--thetas", 10, "--gaussian-rows", 200, "--rows", 200, "--builds", 300
    gaussian, words, (unbiased, rejected) = experiment("figures", "model-averaging", *flags)
    for line in gaussian + words:
        assert line["LogLinear"] == pytest.approx(line["exact"], rel=1e-3)
        assert abs(line["GumbelMIPS"] - line["exact"]) < 6.2 * line["GumbelMIPS stderr"]
    for line in (unbiased, rejected):
        assert abs(line["variance × t Z²"] - line["limit for large t"]) < 6.2 * line["its stderr"]
    assert (tmp_path / "model-averaging.png").stat().st_size > 10_000


def test_tables(experiment):
    quality, timing, _ = experiment("tables", "category", "--category", "w1 w2 w3 w4")
    values = {line["method"]: line["log posterior"] for line in quality}
    assert values["mean heuristic"] < values["exact gradient"] == pytest.approx(values["LogLinear"], abs=0.005)
    assert (quality[0]["mistakes"], len(quality), len(timing)) == (0, 5, 4)
    assert "holds 'basketball', which is not an id" in experiment("tables", None).output


def test_lbfgs(experiment):
    accuracy, _, _ = experiment(
        "lbfgs", "fit-against-lbfgs", "--category", "w1 w2", "--category", "w7 w9", "--turns", 2
    )
    assert [abs(line["fit's worst gap"]) < 0.005 for line in accuracy] == [True, True]


def example(name, *flags):
    command = runpy.run_path(str(ROOT / "examples" / name))["main"]
    return CliRunner().invoke(command, list(map(str, flags)), catch_exceptions=False).output


def test_off_policy_recovers_the_new_policys_value():
    """The false-alarm rate is about 1e-9. The log's plain mean, the faulty estimator, is rejected."""
    numbers = re.findall(r"\d+\.\d+", example("off_policy.py", "--items", 1000, "--slates", 2000))
    plain, plain_error, _, _, estimate, error, truth, truth_error = map(float, numbers)
    assert abs(estimate - truth) < 6.2 * np.hypot(error, truth_error)
    assert abs(plain - truth) > 6.2 * np.hypot(plain_error, truth_error)


def test_off_policy_says_when_its_log_is_too_small():
    output = example("off_policy.py", "--items", 1000, "--slates", 150, "--slots", 10, "--weights", "slate")
    assert re.search(r"logging policy +\d.*\nnew policy +no estimate: the effective sample size", output)


def test_large_softmax_lowers_both_losses(tmp_path):
    flags = "--classes", 500, "--seconds", 0.1, "--threads", torch.get_num_threads(), "--plot", tmp_path / "loss.png"
    output = example("large_softmax.py", *flags)
    for name in ("dense", "softdraw"):
        losses = [float(loss) for loss in re.findall(rf"\| {name} .* (\S+) \|", output)]
        assert losses[-1] < losses[0]
    assert (tmp_path / "loss.png").exists()


def test_a_policy_trained_from_a_log_earns_as_much_as_a_dense_run(tmp_path):
    output = example("train_policy.py", "--items", 2000, "--slates", 600, "--steps", 6, "--plot", tmp_path / "run.png")
    (start, ours), (_, dense) = (map(float, pair) for pair in re.findall(r"from (\S+) to (\S+),", output))
    assert ours > start + 0.2
    assert ours == pytest.approx(dense, abs=0.05)
