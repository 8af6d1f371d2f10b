"""Attributes as arrays of numbers. docs/saved-format.md has the format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from softdraw._base.attributes import Column
from softdraw._base.types import Array
from softdraw._storage.arrays import StoredArrays
from softdraw._storage.record import wrong_field
from softdraw._storage.stored_ids import id_arrays, stored_ids

_DATA_TYPES = {"text": "i1 i2 i4 i8", "number": "i1 i2 i4 i8 u8 f4 f8", "boolean": "u1", None: "i1"}


def attribute_parts(columns: Mapping[str, Column]) -> tuple[list[dict[str, Any]], dict[str, Array]]:
    """Return a description of each column for the record, and their arrays."""
    described = []
    arrays = {}
    for number, (name, column) in enumerate(columns.items()):
        stem = f"attribute_{number}"  # a user's name may not suit a file
        has_missing = column.present is not None
        described.append(
            {"name": name, "kind": column.kind, "has_missing": has_missing, "n_texts": column.texts.n_rows}
        )
        arrays[stem] = column.data.view(np.uint8) if column.kind == "boolean" else column.data
        if column.present is not None:
            arrays[f"{stem}_present"] = column.present.view(np.uint8)
        if column.kind == "text":
            arrays |= id_arrays(column.texts, f"{stem}_values")
    return described, arrays


def stored_columns(described: list[Any], arrays: StoredArrays, n_items: int, record_path: Path) -> dict[str, Column]:
    """Return what was given to `attribute_parts`."""
    columns = {}
    for number, one in enumerate(described):
        if not _is_description(one) or one["name"] in columns:
            raise wrong_field("attributes", record_path)
        stem = f"attribute_{number}"
        kind = one["kind"]
        data = arrays.get(stem, _DATA_TYPES[kind], n_items)
        present = arrays.get(f"{stem}_present", "u1", n_items) != 0 if one["has_missing"] else None
        if kind != "text":
            columns[one["name"]] = Column(kind, data != 0 if kind == "boolean" else data, present)
            continue
        codes = data if present is None else data[present]
        if len(codes) and not 0 <= codes.min() <= codes.max() < one["n_texts"]:
            raise arrays.damaged(stem, "it names a text that does not exist")
        texts = stored_ids(arrays, f"{stem}_values", "text", one["n_texts"])
        columns[one["name"]] = Column(kind, data, present, texts)
    return columns


def _is_description(one: Any) -> bool:
    return (
        isinstance(one, dict)
        and isinstance(one.get("name"), str)
        and one.get("kind", "") in list(_DATA_TYPES)
        and isinstance(one.get("has_missing"), bool)
        and type(one.get("n_texts")) is int
        and one["n_texts"] >= 0
    )
