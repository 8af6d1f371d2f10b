import os
import subprocess
import sys
from pathlib import Path

from backends.searching import BACKENDS


def run_python(*arguments):
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    tests = Path(__file__).parents[1]
    return subprocess.run(
        [sys.executable, *arguments], cwd=tests, env=environment, capture_output=True, text=True, timeout=120
    )


def test_backends_are_quiet_and_survive_a_fork():
    done = run_python("-m", "backends.forking_program")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert done.stderr.splitlines() == [f"child used {name}" for name in BACKENDS]


def test_the_papers_backends_import_no_extra():
    program = (
        "import sys; from softdraw._registry.discovery import load_index; load_index('hskm'); load_index('lsh');"
        "print(sorted({'faiss', 'scann', 'nmslib', 'usearch', 'torch'} & set(sys.modules)))"
    )
    assert run_python("-c", program).stdout == "[]\n"


def test_a_broken_tensorflow_costs_only_scann(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise RuntimeError('half installed')")
    program = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import softdraw;"
        "found = {s.name: (s.state, 'half installed' in s.detail) for s in softdraw.plugins()};"
        "print(found['scann'], found['lsh'])"
    )
    assert run_python("-c", program).stdout == "('broken', True) ('ready', False)\n"
