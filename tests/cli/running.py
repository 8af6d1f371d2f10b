"""Run the `softdraw` program on the files that conftest.py writes."""

import json
import shlex

from click.testing import CliRunner

from softdraw._cli.main import main
from support.models import catalogue

FEATURES, BIAS, QUERIES = catalogue("biased", 600, 16)
WORDS = [f"w{row}" for row in range(len(FEATURES))]


def run(line, *more, code=0):
    result = CliRunner().invoke(main, [*shlex.split(line), *map(str, more)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def records(line, *more):
    return [json.loads(row) for row in run(line, *more, "--json").stdout.splitlines()]


def column(rows, name):
    return [row[name] for row in rows]


def refusal(line, *more):
    """Require exit code 2, no output and one line of error, and return that line."""
    result = run(line, *more, code=2)
    assert result.stdout == ""
    (message,) = result.stderr.splitlines()
    assert message.startswith("softdraw: error: ")
    return message
