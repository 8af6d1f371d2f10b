import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import optimize, special

import softdraw
from softdraw._cli.main import main
from support.models import catalogue, logits_of

FEATURES = 6 * catalogue("flat", 300, 16)[0]
NAMES = [f"w{row}" for row in range(300)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (" ".join([name, *map(str, row)]) for name, row in zip(NAMES, FEATURES, strict=True))
    (tmp_path / "words.txt").write_text("\n".join(lines))
    (tmp_path / "seen.txt").write_text("w2\nw2\nw3\n")
    (tmp_path / "taken.npy").write_text("kept")


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def records(line):
    result = run(f"{line} --json")
    assert result.exit_code == 0, result.stderr
    return [json.loads(text) for text in result.stdout.splitlines()]


def loss(theta):
    logits = logits_of(FEATURES, theta)
    return special.logsumexp(logits) - logits[[1, 2, 2, 3]].mean() + 0.1 * theta @ theta


@pytest.mark.parametrize(
    ("kind", "within"), [("file", 0.01), ("quantized", 0.01), ("saved", 0.01), ("saved GumbelMIPS", 0.2)]
)
def test_fit_prints_the_likeliest_items_of_the_best_query(kind, within):
    if kind.startswith("saved"):
        (softdraw.LogLinear if kind == "saved" else softdraw.GumbelMIPS)(FEATURES, ids=NAMES, seed=0).save("index")
    source = {"file": "words.txt", "quantized": "words.txt --backend quantized"}.get(kind, "index")
    found = records(f"fit {source} --observed w1 --observed-file seen.txt --l2 0.2 -n 6 --seed 0 --save-query q.npy")
    (theta,) = np.load("q.npy")
    assert loss(theta) < optimize.minimize(loss, np.zeros(16)).fun + within
    law = special.softmax(logits_of(FEATURES, theta))
    best = np.argsort(-law)[:6]
    assert [(one["rank"], one["id"]) for one in found] == [(at + 1, NAMES[row]) for at, row in enumerate(best)]
    assert [one["probability"] for one in found] == pytest.approx(law[best], rel=0.05)
    assert [one["observed"] for one in found] == [row in (1, 2, 3) for row in best]
    assert records("sample words.txt --queries q.npy --temperature 0")[0]["id"] == found[0]["id"]


def test_the_default_prior_fades_with_the_number_of_observations():
    line = "fit words.txt --observed w1 --observed-file seen.txt --seed 0"
    assert records(line) == records(f"{line} --l2 0.25") != records(f"{line} --l2 0.1")


def test_a_short_catalogue_with_row_numbers_lists_its_possible_items():
    softdraw.LogLinear(np.eye(3), bias=[0, 0, -np.inf]).save("index")
    assert [one["id"] for one in records("fit index --observed 1")] == [1, 0]
    result = run("fit index --observed 1")
    assert result.stdout.split()[:3] == ["rank", "id", "probability"]
    assert result.stderr.startswith("log posterior -0.")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give --observed"),
        ("--observed w1 nothing", "--observed holds 'nothing'"),
        ("--observed-file absent.txt", "absent.txt"),
        ("--observed w1 --l2 nan", "--l2 must be"),
        ("--observed w1 --save-query q.txt", "ends in .npy"),
        ("--observed w1 --save-query taken.npy", "exists already"),
        ("--observed w1 --save-query absent/q.npy", "does not exist"),
    ],
)
def test_bad_input_gets_one_line(flags, message, tmp_path):
    result = run(f"fit words.txt {flags}")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert (tmp_path / "taken.npy").read_text() == "kept"


def test_a_fit_on_stored_noise_is_called_approximate():
    softdraw.GumbelMIPS(np.eye(3), seed=0).save("noise")
    assert {one["guarantee"] for one in records("fit noise --seed 0 --observed 0 1 1")} == {"approximate"}
