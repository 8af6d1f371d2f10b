"""Print one record of named values."""

import json
from collections.abc import Mapping
from typing import Any

from softdraw._cli.output import Style, write_rows


def write_facts(facts: Mapping[str, Any], style: Style) -> None:
    """Write one JSON object, one row of CSV, or a table with a line for each name."""
    if style != "json":
        facts = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in facts.items()}
    if style == "table":
        write_rows(["name", "value"], [(name, [value]) for name, value in facts.items()])  # a list aligns left
    else:
        write_rows(list(facts), [list(facts.values())], style)
