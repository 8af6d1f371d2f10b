"""The cache of compiled kernels, on one tiny kernel. Importing it afresh stands for a new process."""

import errno
import importlib.util
import io
import os
import subprocess
import sys
import warnings

import numba
import pytest
from click.testing import CliRunner

from softdraw import SoftdrawError
from softdraw._cli.commands import warmup as command
from softdraw._jit import kernel_cache

SOURCE = """
from softdraw._jit.decorators import kernel

@kernel
def double(x):
    return 2 * x
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(kernel_cache, "folders_in_use", set())
    monkeypatch.setattr(kernel_cache, "unsaved", set())
    yield tmp_path / "cache"
    forget()


@pytest.fixture
def start(cache, tmp_path):
    """Return a function that imports the kernel afresh, calls it, and says whether it had to be compiled."""
    path = tmp_path / "tiny.py"
    path.write_text(SOURCE)

    def started(values=(21,)):
        forget()
        spec = importlib.util.spec_from_file_location("tiny", path)
        sys.modules["tiny"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        assert [module.double(value) for value in values] == [2 * value for value in values]
        return bool(module.double.stats.cache_misses)

    yield started
    sys.modules.pop("tiny", None)


def forget():
    for remembering in (kernel_cache._announce_compiling, kernel_cache._warn_unwritable, kernel_cache._sources):
        remembering.cache_clear()


def refuse_writes(monkeypatch, folder, code):
    """Permissions do not bind root, so fail as the file system would."""
    plain_open = io.open

    def guarded(file, mode="r", *arguments, **keywords):
        if str(file).startswith(str(folder)) and set(mode) & set("wax+"):
            raise OSError(code, os.strerror(code))
        return plain_open(file, mode, *arguments, **keywords)

    monkeypatch.setattr(io, "open", guarded)


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_read_only_cache_is_used(start, cache, monkeypatch):
    assert start()
    before = listing(cache)
    refuse_writes(monkeypatch, cache, errno.EROFS)
    with warnings.catch_warnings(action="error"):
        assert not start()
    assert listing(cache) == before
    with pytest.warns(RuntimeWarning, match="cannot save"):  # the refusal is real
        assert start([0.5])


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_healed(start, cache, share):
    start()
    (path,) = cache.rglob("*.nbc")
    os.truncate(path, int(share * path.stat().st_size))
    assert [start(), start()] == [True, False]


def test_a_changed_bit_of_machine_code_is_never_run(start, cache, tmp_path):
    """The bit is in a constant, so that a cache with no checksum gives a wrong number instead of a crash."""
    constant = 0x1234_5678_9ABC_DEF1
    (tmp_path / "tiny.py").write_text(SOURCE.replace("2 * x", f"{constant} if x == {constant // 4} else 2 * x"))
    start()
    (path,) = cache.rglob("*.nbc")
    sound, damaged = (number.to_bytes(8, sys.byteorder) for number in (constant, constant ^ 4))
    if sound not in path.read_bytes():
        pytest.skip("this CPU's instructions do not hold a constant in one piece")
    path.write_bytes(path.read_bytes().replace(sound, damaged, 1))
    compiled = start()
    assert (sys.modules["tiny"].double(constant // 4), compiled, start()) == (constant, True, False)


@pytest.mark.parametrize("share", [0, 0.3, 0.6, 1])
def test_a_flipped_bit_anywhere_is_healed(start, cache, share):
    start()
    (path,) = cache.rglob("*.nbc")
    content = bytearray(path.read_bytes())
    content[int(share * (len(content) - 1))] ^= 1
    path.write_bytes(content)
    assert [start(), start()] == [True, False]


def test_a_file_under_another_signatures_name_is_not_used(start, cache):
    start([21, 0.5])
    first, second = cache.rglob("*.nbc")
    first.write_bytes(second.read_bytes())
    assert [start([21, 0.5]), start([21, 0.5])] == [True, False]


def test_a_changed_source_is_compiled_again_and_its_old_files_go(start, cache, tmp_path):
    start()
    (tmp_path / "tiny.py").write_text(SOURCE.replace("2 * x", "x + x + 0"))
    assert [start(), start()] == [True, False]
    assert len(list(cache.glob("*/*"))) == 1


def test_a_changed_constant_in_a_file_without_kernels_is_compiled_in(start, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "tiny.py").write_text("from factors import FACTOR\n" + SOURCE.replace("2 * x", "FACTOR * x"))
    (tmp_path / "factors.py").write_text("FACTOR = 30\n")
    start(values=(0,))
    del sys.modules["factors"]
    (tmp_path / "factors.py").write_text("FACTOR = 2\n")
    assert start()
    del sys.modules["factors"]


def test_a_full_disk_gives_one_warning(start, cache, monkeypatch):
    refuse_writes(monkeypatch, cache, errno.ENOSPC)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert start([21, 0.5])
    assert ["NUMBA_CACHE_DIR" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("terminal", [True, False])
def test_compiling_is_announced_once_and_only_on_a_terminal(start, capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    start([21, 0.5])
    assert capsys.readouterr().err.count("compiling kernels") == terminal
    start([21, 0.5])
    assert capsys.readouterr().err == ""


def test_disabling_the_compiler_is_a_clear_error():
    script = "import softdraw\ntry: softdraw.LogLinear([[1.0]])\nexcept softdraw.SoftdrawError as error: print(error)"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    assert "unset NUMBA_DISABLE_JIT" in subprocess.check_output(
        [sys.executable, "-c", script], env=environment, text=True
    )


def test_the_command_says_where_the_cache_is(start, cache, monkeypatch):
    monkeypatch.setattr(command, "compile_kernels", start)
    outcome = CliRunner().invoke(command.warmup)
    (folder,) = cache.iterdir()
    assert (outcome.exit_code, outcome.stdout.splitlines()[1:]) == (0, [f"  {folder}"])


def test_the_command_fails_if_it_saved_nothing(start, cache, monkeypatch):
    monkeypatch.setattr(command, "compile_kernels", start)
    refuse_writes(monkeypatch, cache, errno.ENOSPC)
    with pytest.warns(RuntimeWarning), pytest.raises(SoftdrawError, match=os.strerror(errno.ENOSPC)):
        command.warmup.main([], standalone_mode=False)
