"""Decide which of a table's columns are the id, the vector, the bias and the attributes."""

import collections
import fnmatch
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from softdraw._files.ids import could_be_ids
from softdraw._files.names import (
    ID_WORD,
    INDEX_NAME,
    PLAIN_ID,
    SUFFIXED_ID,
    VECTOR_NAME,
    is_bias_name,
    is_id_name,
    owner,
    side,
)
from softdraw._files.options import ColumnKey
from softdraw._files.source import Source, listed, quoted

# An "unreadable" column seems to hold vectors, in a form that is not read. A "partition" has a role only if named.
Kind: TypeAlias = Literal["integer", "number", "list", "text", "empty", "unreadable", "partition", "other"]

_NUMBERED = re.compile(r"(.*?)(\d{1,9})\W?", re.ASCII)
_NUMERIC = ("integer", "number")
_LONG_NUMBER = re.compile(r"\d{9,}")
_DECIMAL = re.compile(r"[-+]?(?:[\d.]+(?:e[-+]?\d+)?|inf)", re.IGNORECASE)
_COORDINATES = ("x", "y", "z", "w")
# This many numbered columns are the vector, whatever stands beside them.
_SURE_FAMILY = 8


class Column(NamedTuple):
    """What a table's first rows show of a column."""

    name: str
    kind: Kind
    # Its first values, without those that are missing.
    sample: list[Any]
    # Whether the file says that this is pandas' index.
    is_index: bool = False
    # The line, record or part that first has it, in a table whose columns may differ from row to row.
    place: str | None = None


class Roles(NamedTuple):
    """Positions of columns. `vector` is one column of lists, or one column for each dimension."""

    id: int | None
    vector: list[int]
    bias: int | None
    # By name. One may also be the id or the bias, but never part of the vector.
    attributes: dict[str, int]


def find_column(source: Source, names: Sequence[str], column: ColumnKey, option: str) -> int:
    """Return a column's position. Text is a name first, and a position only if no column has that name."""
    if (found := lookup(source, names, column)) is None:
        cause = f"has no column {quoted(column)} for {source.options.spell(option)}"
        raise source.error(f"{cause}; its columns are {describe(names, range(len(names)))}")
    return found


def named_roles(source: Source, names: Sequence[str]) -> Roles:
    """Return the roles that the options give outright. `vector` is empty if they give none."""
    options = source.options
    id_at = bias_at = None
    if options.id_column is not None and options.id_column is not False:
        id_at = find_column(source, names, options.id_column, "id_column")
    if options.bias_column is not None and options.bias_column is not False:
        bias_at = find_column(source, names, options.bias_column, "bias_column")
    vector = [at for column in options.vector_column_list for at in _expand(source, names, column, "vector_columns")]
    attributes: dict[str, int] = {}
    for column in options.attribute_list:
        for at in _expand(source, names, column, "attributes"):
            if attributes.setdefault(names[at] or str(at), at) != at:
                raise source.error(f"two of the attributes are called {quoted(names[at])}; rename one")
    attributes |= {name: find_column(source, names, name, flag) for name, flag in options.query_columns.items()}
    only_attributes = set(attributes.values()) - {id_at, bias_at}
    for chosen, count in collections.Counter([id_at, bias_at, *vector, *only_attributes]).items():
        if chosen is not None and count > 1:
            raise source.error(f"column {quoted(names[chosen])} is chosen twice")
    return Roles(id_at, vector, bias_at, attributes)


def choose_roles(source: Source, columns: Sequence[Column]) -> Roles:
    """Return the roles in a table with named columns, working out those that the options leave open."""
    names = [column.name for column in columns]
    kinds = [
        "unreadable" if one.kind in ("text", "empty", "other") and VECTOR_NAME.fullmatch(one.name) else one.kind
        for one in columns
    ]
    id_at, vector, bias_at, attributes = named_roles(source, names)
    taken = {id_at, bias_at, *vector, *(at for at in attributes.values() if not _names_own_role(names[at]))}
    free = [at for at, name in enumerate(names) if at not in taken and (name or kinds[at] != "empty")]
    biases = [at for at in free if is_bias_name(names[at]) and kinds[at] in (*_NUMERIC, "list", "empty")]
    if source.options.bias_column is None and not source.options.queries:
        _refuse_bias_as_text(source, [columns[at] for at in free])
    free = [at for at in free if at not in biases]
    if source.options.id_column is None:
        # Text under a name such as "embedding" is no id.
        id_at = find_id(source, columns, [at for at in free if kinds[at] == columns[at].kind])
    is_index = [columns[at].is_index or INDEX_NAME.fullmatch(names[at]) for at in range(len(names))]
    free = [at for at in free if at not in attributes.values()]
    rest = [at for at in free if at != id_at and not (is_index[at] and kinds[at] in ("integer", "text"))]
    vector = vector or _find_vector(source, names, kinds, rest)
    if id_at is None and source.options.id_column is None:
        id_at = _whole_number_id(source, columns, rest, vector)
    if source.options.vector_columns is None and not _is_consecutive(names, vector):
        _refuse_codes(source, [columns[at] for at in vector])
    if source.options.bias_column is None and not source.options.queries:
        bias_at = _find_bias(source, names, biases, id_at)
    return Roles(id_at, vector, bias_at, attributes)


def account_for(source: Source, columns: Sequence[Column], roles: Roles) -> None:
    """Warn of every column that has no role, unless the options left it out."""
    options = source.options
    used = {roles.id, roles.bias, *roles.vector, *roles.attributes.values()}
    for at, column in enumerate(columns):
        is_row_label = INDEX_NAME.fullmatch(column.name)
        is_id = is_id_name(column.name) or column.is_index or (is_row_label and not at)
        # pandas' unnamed index is mere row numbers if a column is clearly the ids. Beside "title" it may be more.
        has_clear_id = roles.id is None or is_id_name(columns[roles.id].name) or options.id_column is not None
        if (column.is_index and is_row_label and has_clear_id) or (is_id and options.id_column is False):
            used.add(at)
        if is_bias_name(column.name) and options.bias_column is False:
            used.add(at)
    left = [at for at in range(len(columns)) if at not in used]
    if left and options.vector_columns is None:
        names = describe([column.name for column in columns], left, len(left))
        cause = f"left out of the vector: {names} (to choose, {source.advice('vector_columns', 'bias_column')})"
        if roles.id is not None and options.id_column is None and any(columns[at].kind != "number" for at in left):
            cause += f"; the ids are {describe([column.name for column in columns], [roles.id])}"
        source.warn(cause)


def find_id(source: Source, columns: Sequence[Column], free: Sequence[int]) -> int | None:
    """Return the column among `free` whose name or text marks it as the ids."""
    names = [column.name for column in columns]
    kinds = [column.kind for column in columns]
    scalars = [at for at in free if kinds[at] not in ("list", "partition")]
    numbered = {at for family in _families(names, kinds, scalars) for at in family}
    texts = [at for at in scalars if kinds[at] == "text" and at not in numbered]
    labels = [at for at in scalars if kinds[at] != "number"]
    named_index = [at for at in labels if columns[at].is_index and not INDEX_NAME.fullmatch(names[at])]
    # "sku" or "product", but not "i" or "u", which may be a dimension.
    id_words = [at for at in labels if ID_WORD.fullmatch(names[at]) or (side(names[at]) and len(names[at]) > 1)]
    suffixed = [at for at in scalars if SUFFIXED_ID.fullmatch(names[at]) or at in named_index]
    if not any(side(names[at]) or at in named_index for at in suffixed):  # brand_id is no surer than sku
        suffixed += [at for at in id_words if suffixed and at not in suffixed]
    surest_first = {
        "id": [at for at in scalars if PLAIN_ID.fullmatch(names[at])],
        "item_id": suffixed,
        "sku": id_words,
        "an index of text": [at for at in texts if INDEX_NAME.fullmatch(names[at])],
        "name": [at for at in labels if names[at].lower() == "name"],
        "a first column of text": [at for at in texts if at == free[0]],
        "label": [at for at in labels if names[at].lower() == "label"],
        "any text": texts,
        "an index of numbers": [at for at in scalars if INDEX_NAME.fullmatch(names[at]) and kinds[at] == "integer"][
            -1:
        ],
    }
    for candidates in surest_first.values():
        if len(candidates) > 1:
            advice = source.advice("id_column", "no_id_column")
            raise source.error(f"any of the columns {describe(names, candidates)} may hold the ids; {advice}")
        if candidates:
            return candidates[0]
    return None


def in_model_order(source: Source, names: Sequence[str], vector: list[int]) -> list[int]:
    """Put the columns of queries in the order of the model's dimensions, where the two have the same names."""
    options = source.options
    own = [names[at].casefold() for at in vector]
    due = [name.casefold() for name in options.dimensions or ()]
    is_listed = len(options.vector_column_list) > 1 or "," in str(options.vector_columns)
    if is_listed or len(own) != options.width or own == due:
        return vector
    if sorted(own) == sorted(due):
        return [vector[own.index(name)] for name in due]
    if due:
        are_numbered = all(_is_consecutive(these, list(range(len(these)))) for these in (own, due))
        is_in_doubt = not are_numbered and any(name in due and name != due[at] for at, name in enumerate(own))
    else:  # the model has no names, but its own order is hardly y before x
        is_in_doubt = set(own) <= set("xyz") and own != sorted(own)
    if is_in_doubt:
        theirs = listed(map(quoted, due)) or "which have no names"
        cause = f"its columns {describe(names, vector)} may not line up with the model's dimensions, {theirs}"
        raise source.error(f"{cause}; {source.advice('vector_columns')} to their names in the model's order")
    return vector


def describe(names: Sequence[str], columns: Sequence[int], most: int = 12) -> str:
    return listed((quoted(names[at]) if names[at] else f"column {at}" for at in columns), most)


def _names_own_role(name: str) -> bool:
    """Whether a column stays the ids or the bias if it is also an attribute: `sku` does, but `brand_id` does not."""
    if is_bias_name(name):
        return owner(name) in ("", "item")
    return bool(PLAIN_ID.fullmatch(name) or (side(name) and is_id_name(name)))


def _whole_number_id(source: Source, columns: Sequence[Column], free: list[int], vector: list[int]) -> int | None:
    """Judge whole numbers under a name that says nothing. They are the ids if they stand in front of a sure vector."""
    names = [column.name for column in columns]
    numeric = [at for at in free if columns[at].kind in _NUMERIC]
    spare = [at for at in numeric if at not in vector]
    if spare and spare[0] == free[0] and columns[spare[0]].kind == "integer":
        return spare[0]
    left_out = spare if source.options.vector_columns is None else []
    suspects = [at for at in left_out if look_like_ids(columns[at])]
    if not _is_consecutive(names, vector) and len(vector) not in (1, source.options.width):
        values = [at for at in numeric if at in vector and names[at].lower() not in _COORDINATES]
        whole = [at for at in vector if columns[at].kind == "integer"]
        for at in values:
            is_only_whole_column = whole == [at]
            if (is_only_whole_column and (at == free[0] or could_be_ids(columns[at].sample))) or (
                look_like_ids(columns[at]) and (whole != vector or at == vector[0])
            ):
                suspects.append(at)
    if suspects:
        advice = source.advice("id_column", "no_id_column")
        raise source.error(f"the whole numbers in column {quoted(names[suspects[0]])} may be ids or values; {advice}")
    return None


def look_like_ids(column: Column) -> bool:
    return len(column.sample) > 2 and could_be_ids(column.sample)


def _refuse_codes(source: Source, vector: list[Column]) -> None:
    """Refuse whole numbers that are too long for float32, such as barcodes or times, among the values of a vector."""
    for column in vector:
        if column.kind == "integer" and any(_LONG_NUMBER.fullmatch(str(one)) for one in column.sample):
            cause = f"the long whole numbers in column {quoted(column.name)} may be codes or values"
            raise source.error(f"{cause}; {source.advice('vector_columns')}")


def _refuse_bias_as_text(source: Source, columns: list[Column]) -> None:
    for column in columns:
        are_numbers = all(_DECIMAL.fullmatch(str(one)) for one in column.sample)
        if column.kind == "text" and is_bias_name(column.name) and are_numbers:
            cause = f"column {quoted(column.name)} holds its numbers as text"
            raise source.error(f"{cause}; save them as numbers, or {source.advice('no_bias_column')}")


def _find_bias(source: Source, names: Sequence[str], biases: list[int], id_at: int | None) -> int | None:
    """Return the column called bias, or item_bias, or movie_bias beside movie_id. Another bias may mean anything."""
    owners = {"", "item", "" if id_at is None else owner(names[id_at])}
    if len(biases) > 1 or any(owner(names[at]) not in owners for at in biases):
        advice = source.advice("bias_column", "no_bias_column")
        raise source.error(f"it is unclear whether {describe(names, biases)} is the bias of these rows; {advice}")
    return biases[0] if biases else None


def _find_vector(source: Source, names: Sequence[str], kinds: Sequence[Kind], free: list[int]) -> list[int]:
    advice = source.advice("vector_columns")
    families = _families(names, kinds, free)
    lists = [at for at in free if kinds[at] == "list"]
    values = [at for at in free if kinds[at] == "number" or not is_id_name(names[at])]
    numeric = [at for at in values if kinds[at] in _NUMERIC]
    if len(lists) + len(families) > 1 or (families and 2 * len(families[0]) < len(numeric)):
        groups = [quoted(names[at]) for at in lists] + [quoted(f"{names[f[0]]}:{names[f[-1]]}") for f in families]
        raise source.error(f"it is unclear which columns are the vector; {advice}, such as to {listed(groups)}")
    is_sure = any(VECTOR_NAME.fullmatch(names[at]) for at in lists) or any(len(f) >= _SURE_FAMILY for f in families)
    if not is_sure and (unread := [at for at in free if kinds[at] == "unreadable"]):
        cause = f"column {describe(names, unread)} may hold the vectors, but is not lists of numbers"
        raise source.error(f"{cause}; to read other columns, {advice}")
    if not (lists or numeric or families):
        raise source.error(f"has no column of numbers; its columns are {describe(names, range(len(names)))}")
    # Between plain columns of numbers, one that fails to parse is a fault to report, not a note to pass over.
    vector = lists or (families[0] if families else [at for at in values if numeric[0] <= at <= numeric[-1]])
    for name, count in collections.Counter(names[at] for at in vector).items():
        if count > 1:
            raise source.error(f"{count} columns are called {quoted(name)}; {advice} by position")
    if families and not _is_consecutive(names, vector):
        cause = f"the numbers in the names {describe(names, vector)} have gaps, so a column may be missing"
        raise source.error(f"{cause}; to read these, {advice}")
    return vector


def _families(names: Sequence[str], kinds: Sequence[Kind], free: Sequence[int]) -> list[list[int]]:
    """Return the groups of numeric columns that differ only in a final number, each in the order of that number."""
    groups = collections.defaultdict(list)
    for at in free:
        if kinds[at] != "list" and not INDEX_NAME.fullmatch(names[at]) and (match := _NUMBERED.fullmatch(names[at])):
            groups[match[1].lower()].append(at)
    families = [group for group in groups.values() if len(group) > 1 and any(kinds[at] in _NUMERIC for at in group)]
    return [_in_number_order(names, family) for family in families]


def _in_number_order(names: Sequence[str], columns: list[int]) -> list[int]:
    """Undo an alphabetical sort, which puts dim_10 before dim_2."""
    ordered = sorted(columns, key=lambda at: _stem_and_number(names[at]))
    return ordered if _is_consecutive(names, ordered) else columns


def _is_consecutive(names: Sequence[str], columns: list[int]) -> bool:
    stem, first = _stem_and_number(names[columns[0]])
    return all(_stem_and_number(names[at]) == (stem, first + step) for step, at in enumerate(columns))


def _stem_and_number(name: str) -> tuple[str, int]:
    match = _NUMBERED.fullmatch(name)
    return (match[1].lower(), int(match[2])) if match else (name, -1)


def lookup(source: Source, names: Sequence[str], column: ColumnKey) -> int | None:
    if isinstance(column, str):
        found = [at for at, name in enumerate(names) if name == column]
        found = found or [at for at, name in enumerate(names) if name.casefold() == column.strip().casefold()]
        if len(found) > 1:
            raise source.error(f"{len(found)} columns are called {quoted(column)}; give a position, such as {found[0]}")
        if found or not re.fullmatch(r"-?[0-9]{1,9}", column.strip()):
            return found[0] if found else None
    return int(column) % len(names) if -len(names) <= int(column) < len(names) else None


def _expand(source: Source, names: Sequence[str], column: ColumnKey, option: str) -> list[int]:
    if isinstance(column, str) and lookup(source, names, column) is None:
        if "," in column:
            return [at for part in column.split(",") for at in _expand(source, names, part.strip(), option)]
        if matches := [at for at, name in enumerate(names) if fnmatch.fnmatchcase(name, column)]:
            return _in_number_order(names, matches)
        if ":" in column:
            first, _, last = column.partition(":")
            start = find_column(source, names, first or 0, option)
            stop = find_column(source, names, last or -1, option)
            if start > stop:
                raise source.error(f"the range of columns {quoted(column)} runs backwards")
            return list(range(start, stop + 1))
    return [find_column(source, names, column, option)]
