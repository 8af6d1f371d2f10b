"""The README and the manual: their Python runs, their links lead somewhere, and they name what exists."""

import importlib
import re
import runpy
from pathlib import Path

import pytest

import softdraw

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = ["softdraw", "softdraw.torch", "softdraw.distributed", "softdraw_conformance"]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run code as a script in an empty folder, and return its variables."""
    monkeypatch.chdir(tmp_path)

    def as_script(code):
        (tmp_path / "page.py").write_text(code, encoding="utf-8")
        return runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")

    return as_script


def test_the_readme_example_prints_what_it_shows_but_for_the_numbers(run, capsys):
    slate = run(python_blocks(PAGES[0])[0])["slate"]
    assert slate.diagnostics.rows_scored < 2000
    (shown,) = re.findall(r"^```text\n(.*?)^```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    pattern = r"\[( *\d+){3}\] \[( *-\d+\.\d? *){3}\] certified\n"
    assert re.fullmatch(pattern, shown)
    assert re.fullmatch(pattern, capsys.readouterr().out)


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_a_pages_python_runs_from_top_to_bottom_and_leaves_no_plugin_behind(page, run):
    before = [status.name for status in softdraw.plugins()]
    run("\n".join(python_blocks(page)))
    assert [status.name for status in softdraw.plugins()] == before


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_the_sites_menu_lists_every_page():
    menu = (ROOT / "mkdocs.yml").read_text(encoding="utf-8").partition("\nnav:")[2]
    assert [page.name for page in PAGES[1:] if f"- {page.name}\n" not in menu] == []


def test_the_architecture_page_matches_the_folders():
    inside = prose(ROOT / "docs/architecture.md").partition("## Inside")[2]
    folders = {path.parent.name for path in (ROOT / "core/softdraw").glob("*/__init__.py")}
    assert set(re.findall(r"^\| `(\w+)/`", inside, re.MULTILINE)) == folders


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_is_in_the_manual(module):
    manual = " ".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in importlib.import_module(module).__all__ if not re.search(rf"\b{name}\b", manual)] == []
