"""Histories: tables that pair a query's id with an item's id, or with a list of them."""

import ast
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.types import Array
from softdraw._files.columns import Column, describe, find_column
from softdraw._files.ids import value_ids
from softdraw._files.inert import unescaped
from softdraw._files.names import INDEX_NAME, PLAIN_ID, is_id_name, owner, side, words
from softdraw._files.rows import batched, places
from softdraw._files.source import Place, Source, quoted
from softdraw._files.tables.delimited import TextTable, id_text
from softdraw._files.tables.table import Block, Table

# These say something about a pair, and are never one of its ids.
_DETAIL = re.compile(r"rating|score|count|clicks?|plays?|quantity|label|time|timestamp|date|datetime|ts")
# Ids such as order_id may only number the events.
_EVENT = re.compile(r"order|transaction|invoice|event|interaction|review")
_COUNT_WORDS = {"n", "num", "number", "count"}
_NUMBER = re.compile(r"[-+]?[\d.]+")
_LIST_WORDS = {"items", "products", "movies", "books", "tracks", "ids", "list", "seq", "history"}
_QUOTED_OR_BARE = re.compile(r"""(?:np\.\w+\()?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,;'"()]+)\)?""")
# What Python, NumPy and JSON print between the brackets of a list: quoted text, or only numbers.
_PRINTED_LIST = re.compile(r"""\s*(?:['"]|np\.).*|[-\d.,;\s]*""", re.DOTALL)
_SEPARATOR = re.compile(r"[,;|]")
_MAY_BE_LIST = re.compile(r"[,;|\[{]|\S\s+\S")
_LIST_MARK = re.compile(r"[,;|\[{\s]")
_THOUSANDS = re.compile(r"\d{1,3}(?:[, ]\d{3})+")
_BRACKETS = ("[]", "{}", "()")
# Batches of lists are sized for histories of about this length.
_ITEMS_A_LIST = 512

AreItems = Callable[[list[str]], Array]
"""Marks the texts that are ids of the model's items."""


class Pairs(NamedTuple):
    """Two arrays of one length, each of text or of integers."""

    queries: Array
    items: Array


def table_pairs(source: Source, table: Table, are_items: AreItems) -> Iterator[Pairs]:
    """Yield the table's pairs. `are_items` settles whether a cell such as "green tea" is one id or a list."""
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
            yield _flattened(source, block.ids(query), _lists(source, block, item, are_items), block.place)
        else:
            yield _with_hidden_lists(source, Pairs(block.ids(query), block.ids(item)), block.place, are_items)


def _find_columns(source: Source, table: Table) -> tuple[int, int]:
    """Return the positions of the queries' ids and of the items' ids."""
    names = table.names
    chosen = source.options.pair_columns
    if chosen:
        query, item = (find_column(source, names, one, "columns") for one in chosen)
        if query == item and all(one.isdecimal() for one in chosen):  # a column called "0" is not at position 0
            query, item = (find_column(source, names, int(one), "columns") for one in chosen)
        if query == item:
            raise source.error(f"{source.options.spell('columns')} chooses {describe(names, [item])} twice")
        return query, item
    if _is_own_output(names):
        return names.index("query"), names.index("id")
    kept = [at for at, name in enumerate(names) if not (table.has_header and INDEX_NAME.fullmatch(name))]
    is_numbered = all(names[at] in ("", str(position)) for position, at in enumerate(kept))
    if is_numbered and len(kept) == 2:
        return kept[0], kept[1]
    found = _by_name(table.columns, kept)
    if found is None:
        raise _unclear(source, table, is_numbered)
    unused = [at for at in kept if at not in found]
    if unused:
        source.warn(f"did not use {describe(names, unused)}")
    return found


def _by_name(columns: list[Column], kept: list[int]) -> tuple[int, int] | None:
    queries = [at for at in kept if side(columns[at].name) == "query"]
    items = [at for at in kept if side(columns[at].name) == "item"]
    others = [at for at in kept if not side(columns[at].name) and _may_be_ids(columns[at])]
    # One name is enough where only one other column can be its partner.
    if not (queries and items) and len(others) == 1:
        name = columns[others[0]].name
        is_items_id = bool(queries) and len(kept) == 2  # as in "query,id"
        if _EVENT.fullmatch(owner(name)) or (PLAIN_ID.fullmatch(name) and not is_items_id):
            return None
    if queries and not items:
        items = others
    elif items and not queries:
        queries = others
    elif items and columns[items[0]].name.lower() in _LIST_WORDS:  # "items" may count those in "history"
        items += [at for at in others if _holds_lists(columns[at])]
    return (queries[0], items[0]) if len(queries) == len(items) == 1 else None


def _may_be_ids(column: Column) -> bool:
    """Whether a column that is named neither for queries nor for items can be either. A bare number may be an age."""
    if _DETAIL.fullmatch(owner(column.name)) or not _COUNT_WORDS.isdisjoint(words(column.name)):
        return False
    are_numbers = all(_NUMBER.fullmatch(str(one)) for one in column.sample)
    return not are_numbers or is_id_name(column.name) or _holds_lists(column)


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


def _lists(source: Source, block: Block, at: int, are_items: AreItems) -> list[list[Any]]:
    values = block.values(at)
    texts = [value for value in values if isinstance(value, str)]
    whole_ids = set(itertools.compress(texts, are_items(texts)))
    lists = []
    for row, value in enumerate(values):
        if isinstance(value, str) and value not in whole_ids:
            lists.append(_split_list(source, value.strip(), block.place(row)))
        elif value is None:  # a query with no history
            lists.append([])
        else:
            lists.append(value if isinstance(value, list) else [value])
    return lists


def _with_hidden_lists(source: Source, pairs: Pairs, place: Place, are_items: AreItems) -> Pairs:
    """Split the cells that are no item but join several, in a column whose name does not say that it holds lists."""
    cells = pairs.items.tolist() if pairs.items.dtype == object else []
    if not _LIST_MARK.search("".join(cells)):  # usual, and quicker to learn than cell by cell
        return pairs
    suspects = [row for row, cell in enumerate(cells) if _MAY_BE_LIST.search(cell)]
    found = {}
    for row, is_item in zip(suspects, are_items([cells[row] for row in suspects]), strict=True):
        if not is_item and _joins_items(cells[row].strip(), are_items):
            found[row] = _split_list(source, cells[row].strip(), place(row))
    if not found:
        return pairs
    return _flattened(source, pairs.queries, [found.get(row, [cell]) for row, cell in enumerate(cells)], place)


def _joins_items(text: str, are_items: AreItems) -> bool:
    """One part may be an item by chance, as in "Godfather, The", and two between blanks, as in "green tea"."""
    parts = [part for part in re.split(r"""[,;|:\s'"\[\]{}]+""", text) if part]
    if _is_bracketed(text):
        return not parts or bool(are_items(parts).any())
    if _SEPARATOR.search(text):
        parts = [part.strip() for part in _SEPARATOR.split(text)]
    are_numbers = all(part.isdecimal() for part in parts)
    if _THOUSANDS.fullmatch(text):  # one number, perhaps
        return False
    n_items = np.count_nonzero(are_items(parts))
    return bool(n_items >= 3 or (n_items == 2 and _SEPARATOR.search(text)) or (n_items and are_numbers))


def _split_list(source: Source, text: str, place: str) -> list[str]:
    """Return the ids in a cell such as "1 2", "a|b", "[1, 2]" or "['a' 'b']"."""
    if not _is_bracketed(text):
        mark = next((mark for mark in ",;|" if mark in text), None)
        return [one.strip() for one in text.split(mark) if one.strip()]
    ids = _QUOTED_OR_BARE.findall(text[1:-1])
    if text[0] == "{" and any(one.endswith(":") for one in ids):
        raise source.error(f"{quoted(text)} is a dict, not a list of ids; save just its keys", place)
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
