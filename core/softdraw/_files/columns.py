"""Decide which of a table's columns are the id, the vector and the bias."""

import collections
import fnmatch
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from softdraw._files.options import Column
from softdraw._files.source import Source, listed, quoted

# An "unreadable" column seems to hold vectors, in a form that is not read. A "partition" has a role only if named.
Kind: TypeAlias = Literal["integer", "number", "list", "text", "empty", "unreadable", "partition", "other"]

# From the surest sign of an id to the weakest.
_ID_NAMES = (
    re.compile(r"_?ids?", re.IGNORECASE),
    re.compile(r"(?i:.*[ _.-]ids?|(?:item|user|product|movie|doc)ids?)|.*[a-z](?:Id|ID)"),
    re.compile(r"(?:word|token|term|item|key|sku|uuid|identifier)s?|vocab|vocabulary|\w*id:token", re.IGNORECASE),
)
INDEX_NAME = re.compile(r"|unnamed: \d+(?:\.\d+)?|__index_level_\d+__|index|idx|level_0|row|#", re.IGNORECASE)
VECTOR_NAME = re.compile(r"(?:.*[ _./])?(?:emb|embedding|vec|vector|feature|factor)s?(?::\w+)?", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*?)(\d{1,9})\W?", re.ASCII)
_NUMERIC = ("integer", "number")
# This many numbered columns are the vector, whatever stands beside them.
_SURE_FAMILY = 8


class Roles(NamedTuple):
    """Positions of columns. `vector` is one column of lists, or one column for each dimension."""

    id: int | None
    vector: list[int]
    bias: int | None


def is_id_name(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in _ID_NAMES) or name.lower() in ("name", "label")


def find_column(source: Source, names: Sequence[str], column: Column, option: str) -> int:
    """Return a column's position. Text is a name first, and a position only if no column has that name."""
    if (found := _lookup(source, names, column)) is None:
        cause = f"has no column {quoted(column)} for {source.options.spell(option)}"
        raise source.error(f"{cause}; its columns are {_describe(names, range(len(names)))}")
    return found


def named_roles(source: Source, names: Sequence[str]) -> Roles:
    """Return the roles that the options give outright. `vector` is empty if they give none."""
    options = source.options
    id_at = bias_at = None
    if options.id_column is not None and options.id_column is not False:
        id_at = find_column(source, names, options.id_column, "id_column")
    if options.bias_column is not None:
        bias_at = find_column(source, names, options.bias_column, "bias_column")
    vector = [at for column in options.vector_column_list for at in _expand(source, names, column)]
    for at, count in collections.Counter([id_at, bias_at, *vector]).items():
        if at is not None and count > 1:
            raise source.error(f"column {quoted(names[at])} is chosen twice")
    return Roles(id_at, vector, bias_at)


def choose_roles(source: Source, names: Sequence[str], kinds: Sequence[Kind]) -> Roles:
    """Return the roles in a table with named columns, working out those that the options leave open."""
    kinds = [
        "unreadable" if kind in ("text", "empty", "other") and VECTOR_NAME.fullmatch(name) else kind
        for name, kind in zip(names, kinds, strict=True)
    ]
    id_at, vector, bias_at = named_roles(source, names)
    taken = {id_at, bias_at, *vector}
    free = [at for at, name in enumerate(names) if at not in taken and (name or kinds[at] != "empty")]
    if source.options.id_column is None:
        id_at = guess_id(source, names, kinds, free)
    rest = [at for at in free if not (INDEX_NAME.fullmatch(names[at]) and kinds[at] in ("integer", "text"))]
    vector = vector or _guess_vector(source, names, kinds, [at for at in rest if at != id_at])
    return account_for(source, names, Roles(id_at, vector, bias_at))


def account_for(source: Source, names: Sequence[str], roles: Roles) -> Roles:
    """Warn of every column that has no role, unless the options left it out."""
    used = {roles.id, roles.bias, *roles.vector}
    if source.options.id_column is False:
        used.update(at for at, name in enumerate(names) if is_id_name(name) or (not at and INDEX_NAME.fullmatch(name)))
    left = [at for at in range(len(names)) if at not in used]
    if left and source.options.vector_columns is None:
        advice = source.advice("vector_columns", "bias_column")
        source.warn(f"left out of the vector: {_describe(names, left, len(left))} (to choose, {advice})")
    return roles


def guess_id(source: Source, names: Sequence[str], kinds: Sequence[Kind], free: Sequence[int]) -> int | None:
    scalars = [at for at in free if kinds[at] not in ("list", "partition")]
    numbered = {at for family in _families(names, kinds, scalars) for at in family}
    texts = [at for at in scalars if kinds[at] == "text" and at not in numbered]
    labels = [at for at in scalars if kinds[at] != "number"]
    advice = source.advice("id_column", "no_id_column")
    for candidates in (
        *([at for at in scalars if pattern.fullmatch(names[at])] for pattern in _ID_NAMES[:2]),
        [at for at in labels if _ID_NAMES[2].fullmatch(names[at])],
        [at for at in texts if INDEX_NAME.fullmatch(names[at])],
        [at for at in labels if names[at].lower() == "name"],
        [at for at in texts if at == free[0]],
        [at for at in labels if names[at].lower() == "label"],
        texts,
        [at for at in scalars if INDEX_NAME.fullmatch(names[at]) and kinds[at] == "integer"][-1:],
    ):
        if len(candidates) > 1:
            raise source.error(f"any of the columns {_describe(names, candidates)} may hold the ids; {advice}")
        if candidates:
            return candidates[0]
    if len(free) > 1 and kinds[first := free[0]] == "integer" and first not in numbered:
        if numbered or "list" in kinds or source.options.vector_columns is not None:
            return first
        if all(kinds[at] == "number" for at in free[1:]):
            raise source.error(f"the whole numbers in column {quoted(names[first])} may be ids or values; {advice}")
    return None


def _guess_vector(source: Source, names: Sequence[str], kinds: Sequence[Kind], free: list[int]) -> list[int]:
    advice, families = source.advice("vector_columns"), _families(names, kinds, free)
    lists = [at for at in free if kinds[at] == "list"]
    values = [at for at in free if names[at].lower() != "bias" and (kinds[at] == "number" or not is_id_name(names[at]))]
    numeric = [at for at in values if kinds[at] in _NUMERIC]
    if len(lists) + len(families) > 1 or (families and 2 * len(families[0]) < len(numeric)):
        groups = [quoted(names[at]) for at in lists] + [quoted(f"{names[f[0]]}:{names[f[-1]]}") for f in families]
        raise source.error(f"it is unclear which columns are the vector; {advice}, such as to {listed(groups)}")
    is_sure = any(VECTOR_NAME.fullmatch(names[at]) for at in lists) or any(len(f) >= _SURE_FAMILY for f in families)
    if not is_sure and (unread := [at for at in free if kinds[at] == "unreadable"]):
        cause = f"column {_describe(names, unread)} may hold the vectors, but is not lists of numbers"
        raise source.error(f"{cause}; to read other columns, {advice}")
    if not (lists or numeric or families):
        raise source.error(f"has no column of numbers; its columns are {_describe(names, range(len(names)))}")
    # Between plain columns of numbers, one that fails to parse is a fault to report, not a note to pass over.
    vector = lists or (families[0] if families else [at for at in values if numeric[0] <= at <= numeric[-1]])
    for name, count in collections.Counter(names[at] for at in vector).items():
        if count > 1:
            raise source.error(f"{count} columns are called {quoted(name)}; {advice} by position")
    if families and not _is_consecutive(names, vector):
        source.warn(f"the numbers in the names of the vector's columns have gaps: {_describe(names, vector)}")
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


def _lookup(source: Source, names: Sequence[str], column: Column) -> int | None:
    if isinstance(column, str):
        found = [at for at, name in enumerate(names) if name == column]
        found = found or [at for at, name in enumerate(names) if name.casefold() == column.strip().casefold()]
        if len(found) > 1:
            raise source.error(f"{len(found)} columns are called {quoted(column)}; give a position, such as {found[0]}")
        if found or not re.fullmatch(r"-?[0-9]{1,9}", column.strip()):
            return found[0] if found else None
    return int(column) % len(names) if -len(names) <= int(column) < len(names) else None


def _expand(source: Source, names: Sequence[str], column: Column) -> list[int]:
    if isinstance(column, str) and _lookup(source, names, column) is None:
        if "," in column:
            return [at for part in column.split(",") for at in _expand(source, names, part.strip())]
        if matches := [at for at, name in enumerate(names) if fnmatch.fnmatchcase(name, column)]:
            return _in_number_order(names, matches)
        if ":" in column:
            first, _, last = column.partition(":")
            start = find_column(source, names, first or 0, "vector_columns")
            stop = find_column(source, names, last or -1, "vector_columns")
            if start > stop:
                raise source.error(f"the range of columns {quoted(column)} runs backwards")
            return list(range(start, stop + 1))
    return [find_column(source, names, column, "vector_columns")]


def _describe(names: Sequence[str], columns: Sequence[int], most: int = 12) -> str:
    return listed((quoted(names[at]) if names[at] else f"column {at}" for at in columns), most)
