import pytest
from click.testing import CliRunner

from softdraw_benchmarks import nightly


@pytest.mark.slow
def test_the_benchmark_reports_both_sides_their_ratio_and_the_start():
    arguments = ["--rows", "1000", "--width", "16", "--queries", "40", "--history", "5", "--repeats", "1"]
    result = CliRunner().invoke(nightly.main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert [line[:14].strip() for line in result.output.splitlines()[1:4]] == [
        "the job",
        "the library",
        "job / library",
    ]
    assert "Not counted: a new process" in result.output
