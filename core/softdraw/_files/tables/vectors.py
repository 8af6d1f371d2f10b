"""The ids, vectors, biases and attributes in a table of any format."""

from collections.abc import Iterable, Iterator

import numpy as np

from softdraw._files.columns import Roles, account_for, choose_roles, in_model_order
from softdraw._files.names import INDEX_NAME, is_id_name
from softdraw._files.rows import Batch, IdKind
from softdraw._files.source import Source, quoted
from softdraw._files.tables.delimited import TextTable
from softdraw._files.tables.layout import TOTAL
from softdraw._files.tables.table import Table
from softdraw._files.tables.unnamed import unnamed_roles


def table_vectors(source: Source, table: Table) -> Iterator[Batch]:
    if not isinstance(table, TextTable):
        return _batches(source, table, choose_roles(source, table.columns), "exact")
    if table.has_header:
        roles = choose_roles(source, table.columns)
    else:
        roles = unnamed_roles(source, table.columns, table.delimiter)
    if roles.id is None:
        return _batches(source, table, roles, "exact")
    is_index = table.has_header and INDEX_NAME.fullmatch(table.columns[roles.id].name)
    return _without_total(source, _batches(source, table, roles, "index" if is_index else "cell"))


def _batches(source: Source, table: Table, roles: Roles, id_kind: IdKind) -> Iterator[Batch]:
    vector = roles.vector
    has_lists = [table.columns[at].kind for at in vector] == ["list"]
    width = table.list_width(vector[0]) if has_lists else len(vector)
    source.check_shape(source.n_rows or 1, width)
    if table.has_header and not has_lists:
        vector = in_model_order(source, table.names, vector)
        source.dimensions = tuple(table.columns[at].name for at in vector)
    id_columns = [] if roles.id is None else [roles.id]
    bias_columns = [] if roles.bias is None else [roles.bias]
    account_for(source, table.columns, roles)
    n_columns = len(table.columns)
    for block in table.blocks(id_columns, vector + bias_columns, width, roles.attributes.values()):
        if len(table.columns) > n_columns:
            _account_for_late(source, table, roles, n_columns)
            n_columns = len(table.columns)
        values = block.vectors(vector[0], width) if has_lists else block.numbers(vector)
        ids = None if roles.id is None else block.ids(roles.id)
        bias = block.numbers(bias_columns)[:, 0] if bias_columns else None
        cells = {name: block.cells(at) for name, at in roles.attributes.items()}
        yield Batch(values, block.place, ids, bias, id_kind=id_kind, cells=cells)


def _account_for_late(source: Source, table: Table, roles: Roles, n_known: int) -> None:
    """Refuse a column that came too late for the role that it would have had, and warn of any other."""
    known = table.columns[:n_known]
    for column in table.columns[n_known:]:
        is_note = column.kind == "text" and not is_id_name(column.name)
        if not is_note and choose_roles(source, [*known, column]) != roles:
            cause = f"has {quoted(column.name)}, which may be an id, a value or a bias, but the first rows lack it"
            advice = source.advice("vector_columns", "no_id_column", "no_bias_column")
            raise source.error(f"{cause}; to leave it out, {advice}", column.place)
        if source.options.vector_columns is None:
            source.warn(f"left out of the vector: {quoted(column.name)}, which the first rows lack", column.place)


def _without_total(source: Source, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Drop a spreadsheet's last row of sums. A word "total" with other values stays."""
    sums = np.zeros(1)
    count = 0
    for batch in batches:
        assert batch.ids is not None
        last = batch.values[-1]
        count += len(batch.ids)
        with np.errstate(all="ignore"):
            sums = sums + batch.values.sum(axis=0)
            is_total = count > 2 and TOTAL.fullmatch(batch.ids[-1]) and np.allclose(sums - last, last, 1e-3, 1e-4)
        if is_total:
            cause = f"skipped {quoted(batch.ids[-1])}, which holds the sums of the columns"
            source.warn(cause, batch.place(len(batch.ids) - 1))
            bias = None if batch.bias is None else batch.bias[:-1]
            cells = {name: column[:-1] for name, column in batch.cells.items()}
            batch = batch._replace(values=batch.values[:-1], ids=batch.ids[:-1], bias=bias, cells=cells)
        if len(batch.values):
            yield batch
