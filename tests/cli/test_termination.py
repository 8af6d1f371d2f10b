"""SIGTERM, sent to processes that these tests start."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from cli.running import QUERIES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGTERM to catch")]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_terminated_job_leaves_the_old_output_and_no_other_file(suffix, tmp_path):
    output = tmp_path / f"out.{suffix}"
    output.write_text("yesterday")
    np.save(tmp_path / "users.npy", np.tile(QUERIES, (2500, 1)))
    (tmp_path / "seen.csv").write_text("user_id,item_id\n0,w1\n")
    before = set(tmp_path.iterdir())
    # The queries come through a pipe, which is copied to a temporary file. The draws would take hours.
    line = f"sample words.txt --queries /dev/stdin --exclude-pairs {tmp_path}/seen.csv -n 100000 -o {output}"
    environment = os.environ | {"TMPDIR": str(tmp_path), "SQLITE_TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "softdraw", *line.split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as job:
        try:
            job.stdin.write((tmp_path / "users.npy").read_bytes())
            job.stdin.close()
            while not any(path.stat().st_size for path in tmp_path.glob(".softdraw-*.partial")):
                assert job.poll() is None, job.stderr.read()
                time.sleep(0.02)
            assert list(tmp_path.glob("*/piped"))
            job.terminate()
            assert job.wait(300) == -signal.SIGTERM
        finally:
            job.kill()
        assert job.stderr.read() == b""
    assert (output.read_text(), set(tmp_path.iterdir())) == ("yesterday", before)


def test_the_signal_is_not_lost_in_a_finaliser_and_a_second_one_does_not_stop_the_clearing_up():
    script = """
import signal, time
from softdraw._cli.termination import unwinding_on_sigterm

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

with unwinding_on_sigterm():
    try:
        Finalised()
        for _ in range(3000):
            time.sleep(0.01)
        print("went on")
    finally:
        signal.raise_signal(signal.SIGTERM)
        print("cleared up", flush=True)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (-signal.SIGTERM, "cleared up\n", "")
