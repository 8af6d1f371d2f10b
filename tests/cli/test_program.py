"""The program as a whole, `softdraw backends` and `softdraw demo`."""

import os
import subprocess
import sys

import pytest

import softdraw
from cli.running import records, refusal, run


@pytest.mark.parametrize("command", ["audit", "backends", "build", "demo", "info", "partition", "sample", "warmup"])
def test_every_command_is_listed_and_has_help(command):
    assert f"\n  {command} " in run("--help").stdout
    assert f" {command} [OPTIONS]" in run(f"{command} -h").stdout


def test_version_and_unknown_commands():
    assert run("--version").stdout == f"softdraw, version {softdraw.__version__}\n"
    assert "No such command 'smaple'" in refusal("smaple")


def test_a_reader_that_stops_early_is_no_error():
    line = [sys.executable, "-m", "softdraw", "sample", "index", "--like", "w1", "-n", "100000", "--json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as program:
        assert program.stdout.readline().startswith(b'{"query": "w1", "draw": 0, "id": "w')
        program.stdout.close()
        assert (program.stderr.read(), program.wait()) == (b"", 0)


@pytest.mark.parametrize(
    "line", ["softdraw --help", "softdraw info --help", "softdraw_benchmarks.memory --rows 100 --queries 1 2"]
)
def test_a_pipe_that_is_already_closed_prints_no_traceback(line):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        done = subprocess.run([sys.executable, "-m", *line.split()], stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert done.stderr == b""


def test_backends_says_what_to_install():
    plugin = softdraw.IndexPlugin("absent", "absent:Index", requires=("no_such_module",), extra="absent")
    softdraw.register(plugin)
    try:
        found = {row["name"]: row for row in records("backends")}
        assert "softdraw[absent]" in refusal("sample words.txt --like w1 --backend absent")
    finally:
        softdraw.unregister(plugin)
    assert [found[name]["state"] for name in ("quantized", "top_k", "absent")] == ["ready", "ready", "missing"]
    assert "softdraw[absent]" in found["absent"]["detail"]


def test_the_demo_passes_its_check():
    output = run("demo --rows 3000 --threads 1").stdout
    assert "Five certified draws" in output
    assert "speed-up" in output
    assert output.endswith("Check passed.\n")


def test_the_demo_fails_a_sampler_at_the_wrong_temperature(monkeypatch):
    sample = softdraw.LogLinear.sample

    def too_warm(self, *arguments, temperature, **options):
        return sample(self, *arguments, temperature=1.15 * temperature, **options)

    monkeypatch.setattr(softdraw.LogLinear, "sample", too_warm)
    assert "Check FAILED" in run("demo --rows 3000 --threads 1", code=1).stdout


def test_the_demo_refuses_what_cannot_fit():
    assert "lower --rows" in refusal("demo --rows 1000000000000")
