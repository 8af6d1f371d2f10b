"""Check the numbers among a backend's options before they reach native code."""

from typing import Any

from softdraw.plugin import InputError, as_count

_MAX_NATIVE_INT = 2**31 - 1


def check_counts(options: dict[str, Any], defaults: Any, **minimums: int) -> None:
    """Make each named option a plain int of at least its minimum. None passes where it is the default."""
    for name, minimum in minimums.items():
        if options[name] is not None or defaults[name] is not None:
            options[name] = as_count(options[name], f"option {name}", minimum)
            check_at_most(options, name, _MAX_NATIVE_INT)


def check_at_most(options: dict[str, Any], name: str, maximum: int) -> None:
    if options[name] is not None and options[name] > maximum:
        raise InputError(f"option {name} must be at most {maximum}, not {options[name]}")
