"""Histories: tables that pair a query's id with an item's id, or with a list of them."""

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.types import Array
from softdraw._files.columns import Column, describe, find_column
from softdraw._files.ids import value_ids
from softdraw._files.inert import unescaped
from softdraw._files.names import INDEX_NAME, side, words
from softdraw._files.rows import batched, places
from softdraw._files.source import Place, Source, quoted
from softdraw._files.tables.delimited import TextTable, id_text
from softdraw._files.tables.table import Block, Table

# These say something about a pair, and are never one of its ids.
_DETAIL = re.compile(r"rating|score|weight|count|clicks?|plays?|quantity|label|time|timestamp|date|datetime|ts")
_LIST_WORDS = {"items", "products", "movies", "books", "tracks", "ids", "list", "seq", "history"}
_QUOTED_OR_BARE = re.compile(r"""(?:np\.\w+\()?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,;'"()]+)\)?""")
# What Python, NumPy, JSON and PostgreSQL print between the brackets of a list: quoted text, or only numbers.
_PRINTED_LIST = re.compile(r"""\s*(?:['"]|np\.).*|[-\d.,;\s]*""", re.DOTALL)
_BRACKETS = ("[]", "{}", "()")
# Batches of lists are sized for histories of about this length.
_ITEMS_A_LIST = 512


class Pairs(NamedTuple):
    """Two arrays of one length, each of text or of integers."""

    queries: Array
    items: Array


def table_pairs(source: Source, table: Table) -> Iterator[Pairs]:
    chosen = source.options.pair_columns
    if chosen and chosen[1].endswith(":") and isinstance(table, TextTable):
        query, first_item = (find_column(source, table.names, one.removesuffix(":"), "columns") for one in chosen)
        yield from _lines_of_items(source, table, query, first_item)
        return
    query, item = _find_columns(source, table)
    has_lists = _holds_lists(table.columns[item])
    is_escaped = isinstance(table, TextTable) and _is_own_output(table.names)
    n_columns = len(table.columns)
    for block in table.blocks([query, item], [], _ITEMS_A_LIST if has_lists else 2):
        if len(table.columns) > n_columns:  # this raises if the new columns leave the choice in doubt
            n_columns = len(table.columns)
            if _find_columns(source, table) != (query, item):
                raise _unclear(source, table, is_numbered=False)
        if is_escaped:
            yield Pairs(_unescaped(block.ids(query)), _unescaped(block.ids(item)))
        elif has_lists:
            yield _flattened(source, block.ids(query), _lists(source, block, item), block.place)
        else:
            yield Pairs(block.ids(query), block.ids(item))


def _find_columns(source: Source, table: Table) -> tuple[int, int]:
    """Return the positions of the queries' ids and of the items' ids."""
    names = table.names
    if source.options.pair_columns:
        query, item = (find_column(source, names, one, "columns") for one in source.options.pair_columns)
        if query == item:
            raise source.error(f"{source.options.spell('columns')} chooses {describe(names, [item])} twice")
        return query, item
    if _is_own_output(names):
        return names.index("query"), names.index("id")
    kept = [at for at, name in enumerate(names) if not (table.has_header and INDEX_NAME.fullmatch(name))]
    is_numbered = all(names[at] in ("", str(position)) for position, at in enumerate(kept))
    if is_numbered and len(kept) == 2:
        return kept[0], kept[1]
    found = _by_name(names, kept)
    if found is None:
        raise _unclear(source, table, is_numbered)
    unused = [at for at in kept if at not in found]
    if unused:
        source.warn(f"did not use {describe(names, unused)}")
    return found


def _by_name(names: list[str], kept: list[int]) -> tuple[int, int] | None:
    queries = [at for at in kept if side(names[at]) == "query"]
    items = [at for at in kept if side(names[at]) == "item"]
    # One name is enough where only one other column can be its partner.
    others = [at for at in kept if not side(names[at]) and not _DETAIL.fullmatch("".join(words(names[at])))]
    if queries and not items:
        items = others
    elif items and not queries:
        queries = others
    return (queries[0], items[0]) if len(queries) == len(items) == 1 else None


def _unclear(source: Source, table: Table, is_numbered: bool) -> Exception:
    n_columns = len(table.columns)
    if n_columns < 2:
        cause = "has one column, but pairs need a query's id and an item's id"
        return source.error(f"{cause}; check the format, or {source.advice('delimiter')}")
    if is_numbered:
        cause = f"has {n_columns:,} columns and no names for them"
        advice = "'0,1' if the query and the item come first, or to '0,1:' if each line is a query and then its items"
    else:
        cause = f"it is unclear which of {describe(table.names, range(n_columns))} are the query and the item"
        advice = "their names or positions, as QUERY,ITEM"
    return source.error(f"{cause}; {source.advice('columns')} to {advice}")


def _is_own_output(names: list[str]) -> bool:
    """Whether `softdraw sample` wrote these columns."""
    return {"query", "id", "logit"} <= set(names) and not {"draw", "slot"}.isdisjoint(names)


def _unescaped(cells: Array) -> Array:
    return np.array([unescaped(cell) for cell in cells], object)


def _holds_lists(column: Column) -> bool:
    """Whether a column's type, name or brackets say that it holds lists. "[PAD]" is an id, but "['a']" is a list."""
    if any(isinstance(one, list) for one in column.sample):
        return True
    if not all(isinstance(one, str) for one in column.sample):
        return False
    is_named = column.name.lower().endswith("_seq") or not _LIST_WORDS.isdisjoint(words(column.name))
    are_lists = [_is_bracketed(one) and _PRINTED_LIST.fullmatch(one[1:-1]) for one in column.sample]
    return is_named or (bool(are_lists) and all(are_lists))


def _is_bracketed(text: str) -> bool:
    return text[:1] + text[-1:] in _BRACKETS


def _lists(source: Source, block: Block, at: int) -> list[list[Any]]:
    lists = []
    for row, value in enumerate(block.values(at)):
        if isinstance(value, str):
            lists.append(_split_list(source, value.strip(), block.place(row)))
        elif value is None:  # a query with no history
            lists.append([])
        else:
            lists.append(value if isinstance(value, list) else [value])
    return lists


def _split_list(source: Source, text: str, place: str) -> list[str]:
    """Return the ids in a cell such as "1 2", "a|b", "[1, 2]" or "['a' 'b']"."""
    if not _is_bracketed(text):
        mark = next((mark for mark in ",;|" if mark in text), None)
        return [one.strip() for one in text.split(mark) if one.strip()]
    ids = _QUOTED_OR_BARE.findall(text[1:-1])
    if "..." in ids:
        raise source.error("the list was shortened with '...' when it was saved, so ids are lost", place)
    try:
        return [ast.literal_eval(one) if one[0] in "'\"" else one for one in ids]
    except (SyntaxError, ValueError):
        raise source.error(f"{quoted(text)} is not a list of ids", place) from None


def _lines_of_items(source: Source, table: TextTable, query: int, first_item: int) -> Iterator[Pairs]:
    """Read lines of any length, each a query and then its items, as LightGCN's files are."""
    if query >= first_item:
        raise source.error(f"in {source.options.spell('columns')}, the query must come before a range of items")
    for rows in batched(table.rows(), _ITEMS_A_LIST):
        place = places("line", [number for number, _ in rows])
        queries = value_ids(source, [id_text("".join(cells[query : query + 1])) for _, cells in rows], place)
        lists = [[id_text(cell) for cell in cells[first_item:] if cell.strip()] for _, cells in rows]
        yield _flattened(source, queries, lists, place)


def _flattened(source: Source, queries: Array, lists: list[list[Any]], place: Place) -> Pairs:
    rows = np.repeat(np.arange(len(lists)), [len(items) for items in lists])
    items = [one for items in lists for one in items]
    return Pairs(queries[rows], value_ids(source, items, lambda at: place(int(rows[at])), as_text=True))
