"""The roles of the columns in a text table without a header: only the first is ever taken for the ids."""

import itertools

from softdraw._files.columns import Column, Roles, look_like_ids, named_roles
from softdraw._files.ids import could_be_ids
from softdraw._files.source import Source, quoted
from softdraw._files.tables.cells import is_value, to_number
from softdraw._files.tables.layout import are_fractions, are_glued


def unnamed_roles(source: Source, columns: list[Column], delimiter: str) -> Roles:
    kinds = [column.kind for column in columns]
    id_at, vector, bias_at, attributes = named_roles(source, [str(at) for at in range(len(columns))])
    first = next((at for at, kind in enumerate(kinds) if kind != "empty"), 0)
    free = [at for at in range(first, len(columns)) if at not in {id_at, bias_at, *vector, *attributes.values()}]
    if source.options.delimiter is None and kinds[first] != "list" and kinds[first + 1 :]:
        _require_split_whole(source, columns[first:], delimiter)
    if source.options.id_column is None and first in free and kinds[first + 1 :]:
        if kinds[first] == "text":
            id_at = first
        elif vector or "list" in kinds[first + 1 :]:  # the first column is not needed for the vector
            id_at = first if kinds[first] == "integer" or could_be_ids(columns[first].sample) else None
        elif _numbers_are_ids(source, columns[first:], delimiter):
            id_at = first
        elif _ends_in_ids(columns[first:]) and len(free) != source.options.width:
            advice = f"{source.advice('id_column')} to -1, or {source.options.spell('no_id_column')}"
            raise source.error(f"the whole numbers in the last column may be ids or values; {advice}")
    rest = [at for at in free if at != id_at]
    lists = [at for at in rest if kinds[at] == "list"]
    # A list with no id before it, beside other fractions, may be a vector that was split in the wrong places.
    is_split = lists and (id_at is None or lists[0] < id_at) and any(kinds[at] == "number" for at in rest)
    if not vector and (not rest or len(lists) > 1 or is_split or (lists and "unreadable" in kinds)):
        advice = source.advice("vector_columns", "delimiter")
        raise source.error(f"it is unclear which columns are the vector; {advice}")
    return Roles(id_at, vector or lists or rest, bias_at, attributes)


def _require_split_whole(source: Source, columns: list[Column], delimiter: str) -> None:
    """Refuse a first column that seems to hold a value too, behind a separator that was not recognised."""
    first = columns[0].sample
    has_commas = all("," in cell and is_value(cell) for cell in first)
    others_have_commas = any("," in cell for column in columns[1:] for cell in column.sample)
    if are_glued(first) or (delimiter == " " and has_commas and not others_have_commas):
        raise source.error(f"{quoted(first[0])} may be an id and a value; {source.advice('delimiter')}")


def _numbers_are_ids(source: Source, columns: list[Column], delimiter: str) -> bool:
    """Judge a first column of numbers. They are ids if they are distinct and typed whole, and the others are not."""
    first = columns[0].sample
    others = list(itertools.chain.from_iterable(column.sample for column in columns[1:]))
    typed_whole = [cell for cell in first if cell.isascii() and cell.isdigit()]
    stands_out = are_fractions(others)
    if stands_out and len(set(typed_whole)) == len(first) > 2:
        return True
    if source.options.queries and (len(first) == 1 or len(columns) == source.options.width):
        return False
    # Between spaces, they may also be GloVe's tokens.
    is_mostly_whole = len(typed_whole) == len(first) or (delimiter == " " and 3 * len(typed_whole) >= len(first) > 2)
    if (stands_out and is_mostly_whole) or _resemble_ids(first, others):
        advice = f"{source.advice('id_column')} to 0, or {source.options.spell('no_id_column')}"
        raise source.error(f"the whole numbers in the first column may be ids or values; {advice}")
    return False


def _ends_in_ids(columns: list[Column]) -> bool:
    return look_like_ids(columns[-1]) and all(column.kind == "number" for column in columns[:-1])


def _resemble_ids(first: list[str], others: list[str]) -> bool:
    """Two whole numbers differ by chance too often, so they must also count up or be unlike the other values."""
    if len(first) < 2 or not could_be_ids(first):
        return False
    if len(first) > 2:
        return True
    one, two = (to_number(cell) or 0 for cell in first)
    values = [to_number(cell) or 0 for cell in others] or [0]
    n_fractions = sum(value % 1 > 0 for value in values)
    is_unlike = min(one, two) > max(values) or min(values) < 0 or 2 * n_fractions > len(values)
    return two == one + 1 or is_unlike
