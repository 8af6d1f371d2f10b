"""Make the attributes of a catalogue's next version. A column that changes is copied, and the others are shared."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from softdraw._base.attribute_input import as_columns
from softdraw._base.attributes import Attributes, Column
from softdraw._base.ids import IdTable
from softdraw._base.types import Array, Int64
from softdraw._catalogue.catalogue import Catalogue
from softdraw._storage.fingerprints import attribute_digest


def checked_columns(catalogue: Catalogue, attributes: Any, ids: Any, features: Any, n_ids: int) -> dict[str, Column]:
    """Check the `attributes` argument of a change, which may name only those that the model has."""
    columns = {} if attributes is None else as_columns(attributes, ids, features, n_ids)
    for name in columns:
        catalogue.attributes.column(name, "attributes")
    return columns


def with_added_values(catalogue: Catalogue, ids: Array, given: Mapping[str, Column]) -> Attributes:
    """Return the attributes with a row for each new item. It has no value in a column that is not given."""
    old = catalogue.attributes
    rows = catalogue.n_rows + np.arange(len(ids))
    new = {name: given.get(name, Column.missing(len(ids))) for name in old.columns}
    columns = _assigned(old, rows, new, catalogue.n_rows + len(ids))
    return Attributes(columns, old.digest + _digest(columns, rows, ids))


def with_changed_values(catalogue: Catalogue, rows: Int64, given: Mapping[str, Column], *, moved: bool) -> Attributes:
    """Return the attributes with new values for some items. If these have `moved`, they are now the last rows."""
    old = catalogue.attributes
    if not old.columns or not (given or moved):
        return old
    if moved:
        new_rows = catalogue.n_rows + np.arange(len(rows))
        columns = _assigned(old, new_rows, {**old.take(rows).columns, **given}, catalogue.n_rows + len(rows))
    else:
        new_rows = rows
        columns = _assigned(old, rows, given, catalogue.n_rows)
    ids = catalogue.ids_of(rows)
    return Attributes(columns, old.digest - _digest(old.columns, rows, ids) + _digest(columns, new_rows, ids))


def without_values(catalogue: Catalogue, rows: Int64) -> Attributes:
    """Return the attributes once `rows` are removed. Those keep their entries, but no longer count in the digest."""
    old = catalogue.attributes
    return Attributes(old.columns, old.digest - _digest(old.columns, rows, catalogue.ids_of(rows)))


def compacted_values(catalogue: Catalogue) -> Attributes:
    """Return the attributes of the current items alone, in the order of their ids."""
    old = catalogue.attributes
    columns = {name: column.take(catalogue.order).without_unused_texts() for name, column in old.columns.items()}
    return Attributes(columns, old.digest)


def _assigned(old: Attributes, rows: Int64, new: Mapping[str, Column], n_rows: int) -> dict[str, Column]:
    changed = {name: old.columns[name].assigned(rows, column, n_rows, name) for name, column in new.items()}
    return {**old.columns, **changed}


def _digest(columns: Mapping[str, Column], rows: Int64, ids: Array) -> int:
    return attribute_digest({name: column.take(rows) for name, column in columns.items()}, IdTable(len(ids), ids))
