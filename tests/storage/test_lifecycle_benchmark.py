from click.testing import CliRunner

from softdraw_benchmarks import lifecycle


def test_the_benchmark_reports_every_step_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setattr(lifecycle, "_ROUNDS", 1)
    monkeypatch.setattr(lifecycle.softdraw, "warmup", lambda: None)
    arguments = ["--rows", "2000", "--width", "16", "--half", "--folder", str(tmp_path)]
    output = CliRunner().invoke(lifecycle.main, arguments, catch_exceptions=False).output
    figures = [line for line in output.splitlines() if line.startswith("  ")]
    assert len(figures) == 21
    assert all(any(map(str.isdigit, line[-10:])) for line in figures)
    assert "load, verify=True" in output
    assert "With float16 features" in output
    assert not any(tmp_path.iterdir())
