"""The three ways in: Python, the command line and pytest."""

import pickle
import re
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

import softdraw
import softdraw_conformance
from softdraw._cli.main import main
from softdraw_conformance import CheckFailure, parametrize_with_checks, run_checks
from softdraw_conformance._advice import advice_for
from softdraw_conformance._check import Check, require
from softdraw_conformance._runner import cases
from suite.subjects import Dense


@pytest.fixture
def two_checks(monkeypatch):
    """Stand in for the index checks: the first fails for an odd seed."""
    checks = [Check("even", lambda seed: require(seed % 2 == 0, "it is odd", seen=seed / 3)), Check("echo", str)]
    monkeypatch.setattr("softdraw_conformance._indexes.index_checks", lambda plugin: checks)


@pytest.fixture
def absent():
    plugin = softdraw.IndexPlugin("absent", "absent_library:Index", requires=("absent_library",))
    softdraw.register(plugin)
    yield plugin.name
    softdraw.unregister(plugin)


def test_a_failure_names_the_check_backend_seed_and_numbers(two_checks):
    loads, even, echo = run_checks("naive", seed=7)
    assert (loads.failure, echo.failure, echo.detail) == (None, None, "7")
    failure = pickle.loads(pickle.dumps(even.failure))  # as between pytest's workers
    assert str(failure) == "naive failed even with seed 7: it is odd (seen=2.33333)"
    assert (failure.plugin, failure.check, failure.seed, failure.numbers) == ("naive", "even", 7, {"seen": 7 / 3})


def test_the_command_exits_1_if_any_check_fails(two_checks):
    passed = CliRunner().invoke(main, ["check", "naive"])
    assert (passed.exit_code, passed.output.splitlines()[-1]) == (0, "naive: 3 passed")
    failed = CliRunner().invoke(main, ["check", "naive", "--seed", "7"])
    assert failed.exit_code == 1
    assert "FAIL  even: it is odd (seen=2.33333)" in failed.output
    assert failed.output.splitlines()[-1] == "naive: 2 passed, 1 failed"
    assert CliRunner().invoke(main, ["check"]).exit_code == 2


def test_a_plugin_that_is_missing_or_unknown_fails(two_checks, absent):
    result = CliRunner().invoke(main, ["check", absent, "unheard-of", "naive"])
    assert result.exit_code == 1
    assert "'absent' needs absent_library" in result.output
    assert "unknown backend or structure 'unheard-of'" in result.output
    assert "naive: 3 passed" in result.output


def test_a_slip_in_a_name_gets_a_suggestion():
    assert "Did you mean 'naive'?" in CliRunner().invoke(main, ["check", "niave"]).output
    assert "Did you mean 'threads'?" in CliRunner().invoke(main, ["check", "naive", "--only", "thread"]).output


def test_a_low_bound_is_blamed_on_the_bounds_first(registered):
    class TooLow(softdraw.BoundedIndex):
        guarantee = "exact"

        def upper_bounds(self, queries):
            return queries @ self.features.T - 1

    results = softdraw_conformance.run_checks(registered(TooLow), only=["order_and_scores", "bounds_hold[clustered]"])
    assert [result.check for result in results] == ["bounds_hold[clustered]", "order_and_scores"]
    assert "upper_bounds" in results[1].failure.advice


def test_a_folder_whose_plugin_is_gone_names_it(tmp_path):
    plugin = softdraw.IndexPlugin("departed", Dense)
    softdraw.register(plugin)
    softdraw.LogLinear([[1.0, 2.0]], backend="departed").save(tmp_path / "model")
    softdraw.unregister(plugin)
    with pytest.raises(softdraw.SoftdrawError, match="saved with the backend 'departed', which is not registered"):
        softdraw.load(tmp_path / "model")


def test_pytest_gets_a_failing_case_for_a_missing_plugin(absent):
    mark = parametrize_with_checks(absent)
    assert mark.kwargs["ids"] == ["absent-loads"]
    with pytest.raises(CheckFailure, match="needs absent_library"):
        mark.args[1][0]()


def test_with_no_names_pytest_gets_every_plugin():
    checked = {case.plugin for case in parametrize_with_checks().args[1]}
    assert checked == {status.name for status in softdraw.plugins() if status.kind != "entry point"}


def test_checks_follow_capabilities(registered):
    names = parametrize_with_checks(registered(Dense, repeatable=False)).kwargs["ids"]
    assert "subject-threads" in names
    assert "subject-repeatable_builds" not in names


def test_a_check_that_does_not_apply_says_why():
    only = ["--only", "bounds_hold", "--only", "tiny_catalogues"]
    assert CliRunner().invoke(main, ["check", "hskm", *only]).output.splitlines() == [
        "hskm: search results",
        "  pass  tiny_catalogues",
        "hskm: bounds",
        "  n/a   bounds_hold: the backend has no bounds of its own",
        "hskm: 1 passed, 1 did not apply",
    ]
    (result,) = run_checks("naive", only=["effort_buys_accuracy"])
    assert (result.failure, result.skipped) == (None, "the backend has only one search setting")


def test_an_unknown_check_is_refused_with_the_known_ones():
    result = CliRunner().invoke(main, ["check", "naive", "--only", "thread"])
    assert result.exit_code == 2
    assert re.search(r"no check 'thread'.*threads", result.output, re.DOTALL)


class Slip(Dense):
    def search(self, queries, k):
        return self.fetures


def test_a_failure_is_explained_once_and_its_command_shows_the_traceback(registered):
    arguments = ["check", registered(Slip, exact=True), "--seed", "3", "--only", "search_is_exact"]
    output = CliRunner().invoke(main, arguments).output
    assert (output.count("To do:"), output.count(": as for search_is_exact[clustered]")) == (1, 8)
    assert "Traceback" not in output
    repeated = CliRunner().invoke(main, shlex.split(re.search("Repeat: softdraw (.*)", output)[1])).output
    assert "return self.fetures" in repeated
    assert repeated.splitlines()[-1] == "subject: 1 failed"


def test_an_incomplete_class_fails_once_by_the_name_of_the_method(registered):
    (result,) = run_checks(registered(type("Empty", (softdraw.BoundedIndex,), {"guarantee": "exact"})))
    assert "does not define upper_bounds" in str(result.failure)


def test_saying_exact_on_the_class_selects_every_check_of_an_exact_backend(registered):
    def applied(name):
        return {case.check.name for case in cases(name, 0) if not case.check.skipped}

    members = {"guarantee": "exact", "upper_bounds": lambda self, queries: queries @ self.features.T}
    due = {"search_is_exact[tall]", "bounds_hold[tall]", "bounds_at_worst_queries", "theorem_3_2_variance"}
    assert due <= applied(registered(type("Products", (softdraw.BoundedIndex,), members)))


@pytest.mark.parametrize("name", ["naive", "top_k"])
def test_every_check_has_advice_and_a_group(name):
    assert [case.check.name for case in cases(name, 0) if not (advice_for(case.check.name) and case.check.group)] == []


def test_a_bad_seed_is_refused():
    with pytest.raises(ValueError, match="seed must be"):
        run_checks("naive", seed=-1)


def test_importing_the_suite_needs_neither_pytest_nor_scipy():
    code = "import sys, softdraw_conformance; sys.exit('pytest' in sys.modules or 'scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
