"""The three ways in: Python, the command line and pytest."""

import pickle
import subprocess
import sys

import pytest
from click.testing import CliRunner

import softdraw
from softdraw._cli.main import main
from softdraw_conformance import CheckFailure, parametrize_with_checks, run_checks
from softdraw_conformance._check import Check, require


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
    assert (passed.exit_code, passed.output.splitlines()[-1]) == (0, "naive: 3 passed, 0 failed")
    failed = CliRunner().invoke(main, ["check", "naive", "--seed", "7"])
    assert failed.exit_code == 1
    assert "FAIL  naive failed even with seed 7" in failed.output
    assert CliRunner().invoke(main, ["check"]).exit_code == 2


def test_a_plugin_that_is_missing_or_unknown_fails(two_checks, absent):
    result = CliRunner().invoke(main, ["check", absent, "unheard-of", "naive"])
    assert result.exit_code == 1
    assert "'absent' needs absent_library" in result.output
    assert "unknown backend or structure 'unheard-of'" in result.output
    assert "naive: 3 passed" in result.output


def test_pytest_gets_a_failing_case_for_a_missing_plugin(absent):
    mark = parametrize_with_checks(absent)
    assert mark.kwargs["ids"] == ["absent-loads"]
    with pytest.raises(CheckFailure, match="needs absent_library"):
        mark.args[1][0]()


def test_with_no_names_pytest_gets_every_plugin():
    checked = {case.plugin for case in parametrize_with_checks().args[1]}
    assert checked == {status.name for status in softdraw.plugins() if status.kind != "entry point"}


def test_checks_follow_capabilities(registered):
    names = parametrize_with_checks(registered(softdraw.MIPSIndex, repeatable=False)).kwargs["ids"]
    assert "subject-threads" in names
    assert "subject-repeatable_builds" not in names


def test_a_bad_seed_is_refused():
    with pytest.raises(ValueError, match="seed must be"):
        run_checks("naive", seed=-1)


def test_importing_the_suite_needs_neither_pytest_nor_scipy():
    code = "import sys, softdraw_conformance; sys.exit('pytest' in sys.modules or 'scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
