"""model.json: all of a saved model that is not an array."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from softdraw._base.errors import InputError

RECORD = "model.json"


@dataclass(frozen=True, kw_only=True)
class Record:
    """The fields are explained in docs/saving.md. Those with defaults belong to one kind of model."""

    model: str
    saved_by: str
    n_items: int
    n_rows: int
    width: int
    ids: str
    has_bias: bool
    backend: str
    options: dict[str, Any]
    seed: int
    requested_backend: str | None = None
    guarantee: str | None = None
    settings: dict[str, Any] | None = None
    version: int | None = None
    max_norm: float | None = None
    added_max_norm: float | None = None
    n_added: int | None = None
    n_typical_queries: int | None = None
    build_seconds: float | None = None
    n_samples: int | None = None
    pool_factor: int | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], path: Path) -> Self:
        """Check every field. Unknown keys are ignored, so that a later release may add notes to the same format."""
        model = content.get("model")
        if not isinstance(model, str) or model not in _OWN_FIELDS:
            raise InputError(f"{path} holds a model of the unknown kind {model!r}: upgrade softdraw")
        due = _COMMON_FIELDS | _OWN_FIELDS[model]
        if model == "LogLinear":
            due |= {"settings": dict} if "settings" in content else {}
            due |= _CHANGE_FIELDS if _CHANGE_FIELDS.keys() & content.keys() else {}
        for name, kind in due.items():
            if not _is_valid(name, content.get(name), kind):
                raise InputError(f"{path} is damaged: {name!r} is missing or has a wrong value")
        return cls(**{name: content[name] for name in due})


_COMMON_FIELDS: dict[str, type] = {
    "model": str,
    "saved_by": str,
    "n_items": int,
    "n_rows": int,
    "width": int,
    "ids": str,
    "has_bias": bool,
    "backend": str,
    "options": dict,
    "seed": int,
}
_OWN_FIELDS: dict[str, dict[str, type]] = {
    "LogLinear": {
        "requested_backend": str,
        "guarantee": str,
        "version": int,
        "max_norm": float,
        "n_typical_queries": int,
        "build_seconds": float,
    },
    "GumbelMIPS": {"n_samples": int, "pool_factor": int},
}
_CHANGE_FIELDS: dict[str, type] = {"n_added": int, "added_max_norm": float}
_AT_LEAST_ONE = {"n_items", "n_rows", "width", "n_samples", "pool_factor"}


def _is_valid(name: str, value: Any, kind: type) -> bool:
    if kind in (int, float):
        return type(value) in (int, kind) and (name in _AT_LEAST_ONE) <= value < math.inf
    return isinstance(value, kind) and (name != "ids" or value in ("rows", "integers", "text"))
