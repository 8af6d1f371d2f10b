"""The command that rewrites docs/performance.md, on a copy of it."""

import json
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from harness import made_up
from softdraw._base.threads import thread_count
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


@pytest.mark.parametrize(
    ("in_columns", "grid"),
    [
        (False, "| ms | draw |\n|---|---|\n| `a` | 1 |\n| `b` | 2 |\n| `c` | 3 |"),
        (True, "| ms | `a` | `b` | `c` |\n|---|---|---|---|\n| draw | 1 | 2 | 3 |"),
    ],
)
def test_a_table_names_each_machine_once(in_columns, grid):
    table = Table(in_columns, "ms")
    for name, figure, hardware in (("a", "1", "one CPU."), ("b", "2", "another."), ("c", "3", "one CPU.")):
        table.put(name, {"draw": figure}, hardware)
    assert table.markdown() == f"{grid}\n\n- `a`, `c`: one CPU.\n- `b`: another."
    table.put("b", {"draw": "2"}, "one CPU.")
    assert table.markdown() == f"{grid}\n\nMeasured on one CPU."


@pytest.mark.slow
def test_a_partial_run_replaces_its_own_sections_and_keeps_the_rest(page):
    before = bodies(page)
    outcome = run(page, "requests", "comparison", "--workload", "tiny=clustered:3000x8", "--only", "dense-numpy")
    assert outcome.exit_code == 0, outcome.output
    assert {name for name, body in bodies(page).items() if body != before[name]} == {"requests", "comparison"}
    requests = page.read("requests")
    assert requests.startswith("| Speed-up over NumPy | `tiny` |\n")
    assert re.search(r"^\| a tenth allowed \| .*; 100% dense \|$", requests, re.MULTILINE)
    assert re.search(r"^Measured on .*NumPy", requests, re.MULTILINE)
    assert page.read("comparison").startswith("The workload is `tiny`.")
    assert (page.path.parent / "images/speed-against-error.svg").exists()


@pytest.mark.slow
@pytest.mark.skipif(thread_count(None) < 2, reason="the table of threads needs two cores")
def test_peers_stand_beside_softdraw_and_a_workload_can_be_for_the_requests_alone(page):
    workloads = ["--workload", "tiny=clustered:3000x8", "--requests-workload", "large=clustered:4000x8"]
    outcome = run(page, "requests", "threads", *workloads, "--skip-peer", "large=faiss-selector")
    assert outcome.exit_code == 0, outcome.output
    lines = [line.strip("| ").split(" | ") for line in page.read("requests").splitlines() if line.startswith("| ")]
    cells = {words: row for words, *row in lines}
    ours = r"\*\*[\d.,]+×\*\* \(.+ to .+\); error \d.*"
    theirs = r"[\d.,]+× \(.+ to .+\); error \d.*"
    for words in ("a thirtieth allowed", "batch of 64, a tenth allowed"):
        assert [bool(re.fullmatch(ours, cell)) for cell in cells[words]] == [True, True]
    assert all(re.fullmatch(theirs, cell) for cell in cells["batch of 64, a tenth allowed: PyTorch in bfloat16"])
    tiny, large = cells["a thirtieth allowed: Faiss with a selector"]
    assert re.fullmatch(theirs, tiny)
    assert large == "skipped"
    assert page.read("threads").startswith("| Speed-up over NumPy | `tiny` |\n")
    assert "batch of 64 requests, a thirtieth allowed, two threads over one" in page.read("threads")


@pytest.fixture
def reports(tmp_path):
    """Made-up reports for two workloads, as `--out` keeps them."""
    for label in ("first", "second"):
        (folder := tmp_path / "out" / label).mkdir(parents=True)
        for results in (made_up.comparison(), made_up.operations()):
            (folder / f"{results['report']}.json").write_text(json.dumps(results))
    return ["--render", "--out", str(tmp_path / "out"), "--workload", "first", "--workload", "second"]


def test_saved_reports_are_rendered_with_units_and_each_figure_once(page, reports):
    outcome = run(page, "operations", "comparison", *reports)
    assert outcome.exit_code == 0, outcome.output
    link = "[below](#backends-and-baselines)"
    assert f"| one draw | {link} | **64.0×** (64.0 to 64.0) |" in page.read("operations")
    assert f"| NumPy's draw | {link} | 40.0 ms |" in page.read("operations")
    assert "| `quantized` | certified | 0 | 0 | 0.500 | **80.0×** (80.0 to 80.0) |" in page.read("comparison")
    assert "\nMeasured on A CPU, 2 cores" in page.read("comparison")


def test_rendering_refuses_what_was_not_saved(page, reports):
    before = bodies(page)
    assert "first: its report lacks tuned_draw" in run(page, "tuned", *reports[:-2]).stderr
    assert "cannot write memory" in run(page, "memory", *reports).stderr
    assert "--render needs --out" in run(page, "--render").stderr
    assert bodies(page) == before


@pytest.mark.parametrize(("flag", "message"), [("fais", "the peer 'fais'"), ("big=faiss-selector", "workload 'big'")])
def test_a_skip_that_names_nothing_is_refused(page, flag, message):
    outcome = run(page, "requests", "--skip-peer", flag)
    assert outcome.exit_code == 2
    assert message in outcome.stderr


def test_a_section_with_a_workload_that_fails_stays_as_it_was(page):
    before = bodies(page)
    outcome = run(page, "requests", "--workload", "missing.npy")
    assert outcome.exit_code == 1
    assert bodies(page) == before


def test_a_program_is_quoted_and_one_that_fails_changes_nothing(page, monkeypatch):
    monkeypatch.setitem(sections.PROGRAMS, "reading", ("reading", "--help"))
    monkeypatch.setitem(sections.PROGRAMS, "structures", ("structures", "--turns", "0"))
    before = page.read("structures")
    outcome = run(page, "reading", "structures")
    assert (outcome.exit_code, page.read("structures")) == (1, before)
    assert "structures ended with exit code 2" in outcome.stderr
    assert page.read("reading").startswith("```text\nUsage:")


def test_a_page_without_markers_is_refused(page):
    page.path.write_text("# Performance\n")
    assert "add the lines <!-- begin tuned -->" in run(page, "tuned").stderr
