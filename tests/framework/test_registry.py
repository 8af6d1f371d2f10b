"""Missing and broken plugins never break listing, and choosing one says what to do."""

import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import numpy as np
import pytest

import softdraw
from softdraw._registry.discovery import Registry


@pytest.fixture
def registered():
    added = []
    yield lambda plugin: (softdraw.register(plugin), added.append(plugin))
    for plugin in added:
        softdraw.unregister(plugin)


def status_of(name):
    return next(status for status in softdraw.plugins() if status.name == name)


def test_a_missing_library_is_listed_and_names_its_extra(registered):
    registered(softdraw.IndexPlugin("absent", "nowhere:Index", requires=("no_such_library",), extra="faiss"))
    assert status_of("absent").state == "missing"
    with pytest.raises(softdraw.SoftdrawError, match=r"needs no_such_library.*softdraw\[faiss\]"):
        softdraw.LogLinear(np.eye(2), backend="absent", seed=0)


@pytest.mark.parametrize("body", ["raise OSError('bad\\nlibrary')", "raise SystemExit(3)", "Index = 3", ""])
def test_a_broken_target_is_listed_and_never_replaced(body, registered, tmp_path, monkeypatch):
    (tmp_path / "cracked_backend.py").write_text(body)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cracked_backend", raising=False)
    registered(softdraw.IndexPlugin("cracked", "cracked_backend:Index"))
    assert status_of("cracked").state == "broken"
    assert "\n" not in status_of("cracked").detail
    with pytest.raises(softdraw.SoftdrawError, match="cracked"):
        softdraw.LogLinear(np.eye(2), backend="cracked", seed=0)
    sys.modules.pop("cracked_backend", None)


def test_a_structure_that_lacks_a_method_is_listed_as_broken(registered):
    registered(softdraw.StructurePlugin("half", type("Half", (softdraw.StructuredSampler,), {"run": None})))
    assert (status_of("half").state, status_of("half").detail) == ("broken", "structure 'half' does not define races")


def test_the_example_plugin_asks_no_registry_for_softdraw():
    path = Path(__file__).parents[2] / "examples/softdraw-usearch/pyproject.toml"
    project = tomllib.loads(path.read_text(encoding="utf-8"))["project"]
    required = [*project["dependencies"], *project["optional-dependencies"]["test"]]
    assert [name for name in required if name.startswith("softdraw")] == []


def test_each_entry_point_loads_by_itself(tmp_path, monkeypatch):
    hook = "import softdraw\n@softdraw.hookimpl\ndef softdraw_plugins():\n    return [{}]\n"
    modules = {
        "a_raises": "raise RuntimeError('no licence')",
        "b_takes_a_name": hook.format("softdraw.IndexPlugin('naive', 'b:Index')"),
        "c_returns_junk": hook.format("3"),
        "d_sound": hook.format("softdraw.IndexPlugin('sound', 'd:Index')"),
    }
    for name, body in modules.items():
        (tmp_path / f"{name}.py").write_text(body)
    (info := tmp_path / "strangers-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: strangers\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[softdraw]\n" + "".join(f"{name} = {name}\n" for name in modules))
    monkeypatch.syspath_prepend(tmp_path)
    found = Registry()
    found.discover()
    assert sorted(found.faults) == ["a_raises", "b_takes_a_name", "c_returns_junk"]
    assert found.find(softdraw.IndexPlugin, "sound").target == "d:Index"
    assert found.find(softdraw.IndexPlugin, "naive").target.startswith("softdraw_plugins")
    with pytest.raises(softdraw.SoftdrawError, match=r"unknown backend 'x': choose from naive.*no licence"):
        found.find(softdraw.IndexPlugin, "x")


@pytest.mark.parametrize("name", ["naive", "top_k", "auto"])
def test_a_taken_name_is_refused(name):
    with pytest.raises(softdraw.SoftdrawError, match="is taken"):
        softdraw.register(softdraw.IndexPlugin(name, "a:B"))


def test_the_base_install_imports_nothing_heavy_and_needs_no_extra():
    program = """
        import sys
        for name in ("faiss", "scann", "nmslib", "torch", "scipy", "dask", "distributed", "pyarrow", "matplotlib"):
            sys.modules[name] = None
        import softdraw
        assert "numba" not in sys.modules
        model = softdraw.LogLinear([[0.0], [99.0]], backend="quantized")
        assert model.sample([1.0]).ids.tolist() == [1]
        states = {status.name: status.state for status in softdraw.plugins()}
        assert (states["faiss"], states["hskm"], states["matching"]) == ("missing", "ready", "ready"), states
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=False).returncode == 0
