"""Read `--option BACKEND.KEY=VALUE`."""

import json
from collections.abc import Collection, Iterable
from typing import Any

from softdraw._base.errors import InputError
from softdraw._cli.suggestions import suggest_name
from softdraw._indexes.index import as_options


def by_backend(flags: Iterable[str], backends: Collection[str]) -> dict[str, dict[str, Any]]:
    """Return each backend's options. A value is read as JSON if it is that, and otherwise as text."""
    found: dict[str, dict[str, Any]] = {}
    for flag in flags:
        name, equals, text = flag.partition("=")
        backend, _, key = name.partition(".")
        if not (backend and key and equals):
            raise InputError(f"--option takes BACKEND.KEY=VALUE, not {flag!r}")
        if backend not in backends:
            cause = f"--option names {backend!r}, but this run's backends are: {', '.join(backends) or 'none'}"
            raise InputError(cause + suggest_name(backend, backends))
        if key in found.setdefault(backend, {}):
            raise InputError(f"--option gives {name!r} twice")
        try:
            found[backend][key] = json.loads(text)
        except (ValueError, RecursionError):
            found[backend][key] = text
    return {backend: as_options(options, backend) for backend, options in found.items()}
