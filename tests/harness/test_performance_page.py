"""The command that rewrites docs/performance.md, on a copy of it."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from softdraw_benchmarks.performance import sections
from softdraw_benchmarks.performance.__main__ import main
from softdraw_benchmarks.performance.page import Page, Table


@pytest.fixture
def page(tmp_path):
    return Page(Path(shutil.copy(Path(__file__).parents[2] / "docs/performance.md", tmp_path)))


def run(page, *arguments):
    return CliRunner().invoke(main, [*arguments, "--page", str(page.path), "--keep-coretype"])


def bodies(page):
    return {name: page.read(name) for name in sections.NAMES}


@pytest.mark.parametrize("in_columns", [True, False])
def test_a_table_reads_back_what_it_wrote(in_columns):
    table = Table(in_columns)
    for name, hardware in (("flat:1k", "one: CPU."), ("b, AVX2", "another."), ("c", "one: CPU.")):
        table.put(name, {"draw": "**2** (1 to 3)", "slate": ""}, hardware)
    assert Table.parse(table.markdown(), in_columns) == table


@pytest.mark.slow
def test_a_partial_run_replaces_its_own_figures_and_keeps_the_rest(page):
    old = Table(in_columns=True)
    for name in ("tiny", "other"):
        old.put(name, {"no standing filter": "7"}, "an abacus.")
    page.write("requests", old.markdown())
    before = bodies(page)
    outcome = run(page, "requests", "comparison", "--workload", "tiny=clustered:3000x8", "--only", "dense-numpy")
    assert outcome.exit_code == 0, outcome.output
    assert {name for name, body in bodies(page).items() if body != before[name]} == {"requests", "comparison"}
    new = Table.parse(page.read("requests"), in_columns=True)
    assert (new.cells["other"]["no standing filter"], new.hardware["other"]) == ("7", "an abacus.")
    assert new.cells["tiny"]["a tenth allowed"].endswith("; 100% dense")
    assert "NumPy" in new.hardware["tiny"]
    compared = Table.parse(page.read("comparison"), in_columns=False)
    assert compared.hardware["dense-numpy"].startswith("tiny on ")
    assert compared.cells.keys() >= Table.parse(before["comparison"], in_columns=False).cells.keys()
    assert (page.path.parent / "images/speed-against-error.svg").exists()


def test_a_program_is_quoted_and_one_that_fails_changes_nothing(page, monkeypatch):
    monkeypatch.setitem(sections.PROGRAMS, "reading", ("--help",))
    monkeypatch.setitem(sections.PROGRAMS, "structures", ("--turns", "0"))
    before = page.read("structures")
    outcome = run(page, "reading", "structures")
    assert (outcome.exit_code, page.read("structures")) == (1, before)
    assert "structures ended with exit code 2" in outcome.stderr
    assert page.read("reading").startswith("```text\nUsage:")


def test_a_page_without_markers_is_refused(page):
    page.path.write_text("# Performance\n")
    assert "add the lines <!-- begin tuned -->" in run(page, "tuned").stderr
