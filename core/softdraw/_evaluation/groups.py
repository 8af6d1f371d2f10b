"""The independent units of a log: its requests, or groups of them, such as all of one user's."""

import math
import numbers
import reprlib
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array, Float64, Int64
from softdraw._base.validate import as_array


class Groups:
    """A partition of n requests. With one request in each group, every formula here is the usual one, bit for bit.

    Attributes
    ----------
    sizes
        The number of requests in each group. None of them is empty.
    """

    def __init__(self, group_of_request: Int64) -> None:
        sizes = np.bincount(group_of_request)
        self.sizes = sizes[sizes > 0]
        self._group_of_request = (np.cumsum(sizes > 0) - 1)[group_of_request]

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def are_single_requests(self) -> bool:
        return len(self) == len(self._group_of_request)

    @property
    def mean_size(self) -> float:
        return len(self._group_of_request) / len(self)

    def among(self, is_kept: Array) -> "Groups":
        """Return the groups of some of the requests."""
        return Groups(self._group_of_request[is_kept])

    def sums(self, values: Array) -> Float64:
        """Add up each group's rows, of an array of shape (n,) or (n, k)."""
        if self.are_single_requests:
            return np.asarray(values, np.float64)
        if values.ndim == 2:
            return np.column_stack([self.sums(column) for column in values.T])
        return np.asarray(np.bincount(self._group_of_request, values), np.float64)

    def stderr(self, terms: Float64) -> float:
        """Return the cluster-robust standard error of the mean of `terms`, which has one entry for each request.

        With G groups, whose terms' deviations from that mean add up to d, it is √(G / (G − 1) · Σ d²) / n.
        """
        deviations = self.sums(terms - terms.mean())
        variance = np.square(deviations).sum() / (len(self) - 1)
        return math.sqrt(variance) / math.sqrt(len(self)) / self.mean_size


def as_groups(values: Any, n_requests: int) -> Groups:
    """Check a label for each request. Without labels, each request is a group."""
    if values is None:
        return Groups(np.arange(n_requests))
    # NumPy would turn a list's NaN into the text "nan", and round long integers that are beside a float.
    labels = np.fromiter(values, object) if isinstance(values, list | tuple) else as_array(values, "groups")
    if labels.shape != (n_requests,):
        found = f"is {reprlib.repr(values)}" if labels.ndim == 0 else f"has shape {labels.shape}"
        raise InputError(f"groups {found}, but needs shape ({n_requests},): one label for each request")
    if labels.dtype.kind in "OT":
        groups = Groups(_number_objects(labels.tolist()))
    else:
        # Only NaN and NaT differ from themselves.
        if (is_missing := labels != labels).any():
            row = int(is_missing.argmax())
            raise _missing(row, labels[row])
        groups = Groups(np.unique(labels, return_inverse=True)[1])
    if len(groups) < 2:
        raise InputError("groups has the same label for every request, but a standard error needs at least 2 groups")
    return groups


def _number_objects(labels: list[Any]) -> Int64:
    """Give equal labels equal numbers."""
    number_of: dict[Any, int] = {}
    found = []
    for row, label in enumerate(labels):
        if not isinstance(label, str | bytes | int):
            _require_number(row, label)
        # In a log that was joined from two files, 7 and "7" are probably one user.
        if isinstance(label, str) != isinstance(labels[0], str):
            raise InputError(f"groups must be all text or all numbers, but has {labels[0]!r} and {label!r}")
        found.append(number_of.setdefault(label, len(number_of)))
    return np.array(found, np.int64)


def _require_number(row: int, label: Any) -> None:
    is_number = isinstance(label, numbers.Number)
    is_null = label is None or type(label).__name__ in ("NAType", "NaTType")
    if is_null or (is_number and label != label):
        raise _missing(row, label)
    if not is_number:
        raise InputError(f"groups[{row}] is {reprlib.repr(label)}, but a label must be text or a number")


def _missing(row: int, label: Any) -> InputError:
    return InputError(f"groups[{row}] is missing ({label}): give a request that has no group a label of its own")
