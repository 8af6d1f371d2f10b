"""The rules of the layout that import-linter cannot state."""

import graphlib
from pathlib import Path

import grimp
import pytest

import softdraw


def test_at_most_four_modules_lie_loose_in_core():
    loose = {path.stem for path in Path(softdraw.__file__).parent.glob("*.py")} - {"__init__", "__main__"}
    assert len(loose) <= 4, f"move some of {sorted(loose)} into folders"


def test_no_module_imports_itself_through_others():
    # import-linter compares siblings, so it misses a cycle through a package's own __init__.
    graph = grimp.build_graph("softdraw", "softdraw_plugins", "softdraw_conformance", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
