"""`softdraw bench` from end to end, at a tiny size. No test here asserts a timing."""

import json
import os
import subprocess
import sys

import psutil
import pytest
from click.testing import CliRunner

from softdraw import LogLinear, SoftdrawError
from softdraw._cli.main import main
from softdraw_benchmarks import synthetic
from softdraw_benchmarks.harness import contestants, operations, tables
from softdraw_benchmarks.harness.isolation import run_isolated
from softdraw_benchmarks.harness.machine import child_environment, kernel_warnings
from softdraw_benchmarks.harness.plot import speed_against_error
from softdraw_benchmarks.workload import Workload

PLUGIN = """
import os, signal
from softdraw import IndexPlugin, MIPSIndex, hookimpl
from softdraw_plugins.naive import NaiveIndex

class Outsider(NaiveIndex):
    # It only searches, and promises nothing.
    guarantee = "approximate"
    bounds = MIPSIndex.bounds

class Crasher(NaiveIndex):
    @classmethod
    def build(cls, features, context):
        os.write(2, b"out of | luck")
        os.kill(os.getpid(), signal.SIGKILL)

class Refuser(NaiveIndex):
    @classmethod
    def build(cls, features, context):
        raise RuntimeError(context.options["why"])

@hookimpl
def softdraw_plugins():
    found = [IndexPlugin(kind.__name__.lower(), kind) for kind in (Outsider, Crasher, Refuser)]
    return [*found, IndexPlugin("absent", "nowhere:Index", requires=("nowhere",))]
"""


def bench(*arguments):
    # The flag leaves alone a kernel that this machine may need to have forced.
    kept = () if "--render" in arguments else ("--keep-coretype",)
    return CliRunner().invoke(main, ["bench", *map(str, arguments), *kept])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder in which a third party's plugins are installed."""
    site = tmp_path_factory.mktemp("site")
    (site / "strangers.py").write_text(PLUGIN)
    (info := site / "strangers-1.5.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: strangers\nVersion: 1.5\n")
    (info / "entry_points.txt").write_text("[softdraw]\nstrangers = strangers\n")
    return site


def bench_with_plugins(site, *arguments):
    command = [sys.executable, "-m", "softdraw", "bench", *arguments, "--keep-coretype"]
    search = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": search}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(site):
    """Run the comparison once."""
    names = "crasher,refuser,absent,dense-numpy,faiss-top-k,quantized,outsider"
    flags = ["--only", names, "--out", site / "out", "--time-limit", "300", "--seed", "5"]
    flags += ["--repeats", "2", "--option", "refuser.why=not\ntoday"]
    done = bench_with_plugins(site, "clustered:1500x16", *flags)
    assert done.returncode == 0, done.stderr
    assert "| quantized" in done.stdout
    return site / "out"


@pytest.fixture
def results(folder):
    return json.loads((folder / "comparison.json").read_text())


def test_every_contestant_is_a_row_whatever_became_of_it(results, folder):
    entries = {entry["name"]: entry for entry in results["entries"]}
    assert [entry["status"] for entry in entries.values()] == ["crashed", "failed", "missing", *["ok"] * 4], entries
    assert entries["crasher"]["detail"] == "SIGKILL while starting: out of | luck"
    assert entries["refuser"]["detail"] == "RuntimeError: not today"
    text = (folder / "comparison.md").read_text(encoding="utf-8")
    assert all(text.count(f"\n| {name} ") >= 2 for name in entries)
    assert r"out of \| luck" in text


def test_points_carry_errors_and_the_run_is_described(results):
    points = {entry["name"]: entry["points"] for entry in results["entries"]}
    certified, *cheaper = points["quantized"]
    assert (certified["default"], certified["guarantee"]) == (True, "certified")
    assert certified["mean_tv"] <= 1e-6
    assert certified["additive_error"] == 0
    assert certified["log_z_rms_error"] < 0.05
    assert len(certified["speedup_by_round"]) == results["repeats"] == 2
    assert ("dense_share" in certified, "dense_share" in points["faiss-top-k"][0]) == (True, False)
    assert {point["guarantee"] for point in cheaper} == {"approximate"}
    assert points["outsider"][0]["guarantee"] == "approximate"
    assert max(point["mean_tv"] for point in points["faiss-top-k"]) > 1e-3
    assert (results["seed"], results["threads"], results["workload"]["rows"]) == (5, 1, 1500)
    assert results["machine"]["versions"]["strangers"] == "1.5"
    assert results["machine"]["blas"]["threads"] in (1, None)


def test_the_plot_keeps_negligible_errors_off_the_log_axis(results):
    negligible, curves, _ = speed_against_error(results).axes
    lines = {line for text in negligible.texts for line in text.get_text().splitlines()}
    assert {"softdraw's default", "quantized (certified)", "dense-numpy (exact)"} <= lines
    marked = sorted(line.get_xdata()[0] for line in curves.lines if len(line.get_xdata()) == 1 and line.get_marker())
    errors = [point["mean_tv"] for entry in results["entries"] for point in entry["points"]]
    assert marked == sorted(tv for tv in errors if tv > 1e-6)
    assert "crasher (crashed)" in curves.get_title("right")


def test_saved_runs_are_joined_and_rendered_again(results, folder, tmp_path):
    halves = [tmp_path / "first.json", tmp_path / "second.json"]
    for path, entries in zip(halves, (results["entries"][:5], results["entries"][4:]), strict=True):
        path.write_text(json.dumps(results | {"entries": entries}))
    assert bench("--render", halves[0], "--render", halves[1]).exit_code == 0
    assert (tmp_path / "comparison.md").read_bytes() == (folder / "comparison.md").read_bytes()
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "comparison.svg").read_bytes() == (folder / "comparison.svg").read_bytes()
    for changes, message in (({"threads": 2}, "differ in their threads"), ({"entries": [{}]}, "damaged")):
        halves[1].write_text(json.dumps(results | changes))
        assert message in bench("--render", halves[0], "--render", halves[1]).stderr


def test_the_operations_report_has_every_row(tmp_path):
    outcome = bench("clustered:3000x8", "--operations", "--repeats", 2, "--out", tmp_path)
    assert outcome.exit_code == 0, outcome.output
    (entry,) = json.loads((tmp_path / "operations.json").read_text())["entries"]
    assert entry["status"] == "ok", entry
    points = [point for point in entry["points"] if point.get("detail") != "it needs two cores"]
    assert len(entry["points"]) == 17
    assert {len(point["speedup_by_round"]) for point in points} == {2}
    assert {point["dense_share"] for point in points} == {1}  # so small a model has no index
    assert max(point.get("error", 0) for point in points) < 0.1
    for words in ("slate of 10, 750 excluded", "1,500 best excluded", "p99 over median", "two threads", "index memory"):
        assert words in outcome.stdout
    assert [point["peer"]["status"] for point in points if "peer" in point] == ["ok"] * 6
    for words in ("faiss-selector", "torch-bfloat16", "requests, a thirtieth allowed, two threads over one"):
        assert words in outcome.stdout
    assert "request, a tenth allowed" in (tmp_path / "operations.svg").read_text(encoding="utf-8")


def test_a_third_partys_approximate_backend_is_timed_with_its_error(site, tmp_path):
    flags = ["--operations", "--repeats", "1", "--only", "draw,request,request_half,tuned_draw", "--out", tmp_path]
    done = bench_with_plugins(site, "clustered:300x8", "--backend", "outsider", "--skip-peer=faiss-selector", *flags)
    assert done.returncode == 0, done.stderr
    (entry,) = json.loads((tmp_path / "operations.json").read_text())["entries"]
    draw, *requests, tuned = entry["points"]
    assert (entry["backend"], draw["guarantee"]) == ("outsider", "approximate")
    assert 0 <= draw["error"] < 1
    assert [request["status"] for request in requests] == ["refused", "refused"]
    assert "speedup" in tuned
    assert "no standing filter and 1 more refused: propensities" in done.stdout
    assert "'absent' needs nowhere" in bench_with_plugins(site, "--operations", "--backend", "absent").stderr


@pytest.mark.parametrize(("error", "status"), [(SoftdrawError, "refused"), (NotImplementedError, "failed")])
def test_an_operation_that_raises_does_not_stop_the_next(error, status, monkeypatch):
    def refuse(*_, **__):
        raise error("not\nhere")

    monkeypatch.setattr(LogLinear, "log_partition", refuse)
    names = ["log_partition", "few_allowed"]
    events = operations.measure(synthetic.flat(40, 4), 1, 0, names, repeats=1, options={"naive": {}})
    first, second = [event["point"] for event in events if "point" in event]
    assert (first["status"], first["detail"][-8:]) == (status, "not here")
    assert second["guarantee"] == "exact"


def test_an_option_chooses_the_backend_of_the_operations():
    events = operations.measure(synthetic.flat(40, 4), threads=1, seed=0, options={"hskm": {"branching": 1}})
    with pytest.raises(SoftdrawError, match="branching"):
        list(events)


def test_an_operation_that_cannot_run_is_a_row(results):
    few = synthetic.flat(40, 4, n_queries=1)
    events = operations.measure(
        Workload(few.features, few.queries), threads=1, seed=0, names=["draw", "request_tenth", "tuned_draw"]
    )
    entry = {"name": "LogLinear", "status": "ok", "points": [event["point"] for event in events if "point" in event]}
    assert [point["operation"] for point in entry["points"] if "detail" in point] == ["request_tenth", "tuned_draw"]
    assert "tuned draw refused: " in tables.summary(results | {"report": "operations", "entries": [entry]})


def test_a_process_that_hangs_is_ended(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(600)")
    before = psutil.Process().children()
    entry = run_isolated({"report": "machine"}, os.environ | {"PYTHONPATH": str(tmp_path)}, 0.3)
    assert (entry["status"], entry["detail"]) == ("timed out", "over 0.3 s while starting")
    assert set(psutil.Process().children()) <= set(before)


def test_all_registered_backends_take_part_by_default():
    assert {"naive", "quantized", "faiss", "scann", "nmslib", "hskm", "lsh"} <= set(contestants.choose(None))


def test_a_forced_blas_kernel_is_cleared_or_kept_with_a_warning():
    own = {"OPENBLAS_CORETYPE": "Prescott", "OPENBLAS_L2_SIZE": "1", "OMP_NUM_THREADS": "8"}
    cleared, (note,) = child_environment(own, 2, keep_coretype=False)
    assert (cleared.keys() & own.keys(), cleared["OMP_NUM_THREADS"]) == ({"OMP_NUM_THREADS"}, "2")
    assert note.startswith("cleared OPENBLAS_CORETYPE=Prescott")
    kept, (note,) = child_environment(own, 2, keep_coretype=True)
    assert (kept["OPENBLAS_CORETYPE"], note[:4]) == ("Prescott", "kept")
    assert kernel_warnings({"blas": {"kernel": "Haswell"}, "simd": ["AVX2", "AVX512F"]})
    assert not kernel_warnings({"blas": {"kernel": "Haswell"}, "simd": ["AVX2"]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "fais"], "unknown contestant 'fais': choose from dense-numpy"),
        (["--only", "naive", "--operations"], "unknown operation 'naive': choose from draw"),
        (["--option", "branching=2"], "--option takes BACKEND.KEY=VALUE"),
        (["--option", "hskm.branching=2", "--only", "naive"], "this run's backends are: naive"),
        (["--option", "hskm.a=2", "--option", "hskm.a=3"], "gives 'hskm.a' twice"),
        (["--option", "hskm.a=2", "--option", "lsh.a=3", "--operations"], "times one backend"),
        (["--skip-peer", "faiss-selector"], "--skip-peer needs --operations"),
        (["--backend", "hskm"], "--backend needs --operations"),
        (["--operations", "--backend", "hksm"], "Did you mean 'hskm'?"),
        (["--operations", "--backend", "hskm", "--option", "lsh.a=3"], "--backend is hskm, but --option names lsh"),
        (["--operations", "--backend", "auto", "--option", "lsh.a=3"], "--backend is auto, but --option names lsh"),
        (["--operations", "--only", "darw"], "Did you mean 'draw'?"),
        (["--only", "dense-nupmy"], "Did you mean 'dense-numpy'?"),
        (["clusterd:1m"], "Did you mean 'clustered'?"),
        (["--time-limit", "nan"], "--time-limit must be"),
        (["--temperature", "0"], "--temperature must be"),
        (["flat", "--key", "x"], "--key says how to read a vector file"),
        (["--render", __file__], "is not JSON"),
        (["--render", __file__, "--threads", "2"], "takes no --threads"),
    ],
)
def test_bad_flags_get_one_line_and_leave_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = bench(*arguments)
    assert (outcome.exit_code, outcome.stderr.count("\n")) == (2, 1)
    assert message in outcome.stderr
    assert not list(tmp_path.iterdir())
