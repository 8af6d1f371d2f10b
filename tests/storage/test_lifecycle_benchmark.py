from click.testing import CliRunner

from softdraw_benchmarks import lifecycle


def test_the_benchmark_reports_every_step_and_cleans_up(tmp_path):
    arguments = ["--rows", "1000", "--width", "16", "--folder", str(tmp_path)]
    output = CliRunner().invoke(lifecycle.main, arguments, catch_exceptions=False).output
    steps = {line.split()[0] for line in output.splitlines() if line.endswith(("%", " s"))}
    assert steps >= {"add", "remove", "update", "save", "load,", "first", "second"}
    assert "load, verify=True" in output
    assert "load, verify=False" in output
    assert "Changing 10 rows" in output
    assert not any(tmp_path.iterdir())
