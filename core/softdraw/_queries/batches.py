"""Index and join named tuples whose fields have an entry for each query: arrays, lists, such tuples, or None."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

R = TypeVar("R", bound=tuple[Any, ...])


def take(record: R, places: Sequence[int]) -> R:
    """Return the entries at `places` of every field."""
    fields: list[Any] = []
    for field in record:
        if field is None:
            fields.append(None)
        elif isinstance(field, tuple):
            fields.append(take(field, places))
        elif isinstance(field, list):
            fields.append([field[place] for place in places])
        else:
            fields.append(field[places])
    return type(record)(*fields)


def concatenate(records: Sequence[R]) -> R:
    """Join records that have the same fields set."""
    if len(records) == 1:
        return records[0]
    fields: list[Any] = []
    for values in zip(*records, strict=True):
        if values[0] is None:
            fields.append(None)
        elif isinstance(values[0], tuple):
            fields.append(concatenate(values))
        elif isinstance(values[0], list):
            fields.append([entry for entries in values for entry in entries])
        else:
            fields.append(np.concatenate(values))
    return type(records[0])(*fields)


def places_by_owner(owners: Sequence[int]) -> dict[int, list[int]]:
    """Return the places at which each owner appears, with the owners in the order of their first place."""
    places: dict[int, list[int]] = {}
    for place, owner in enumerate(owners):
        places.setdefault(owner, []).append(place)
    return places
