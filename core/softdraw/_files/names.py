"""What the name of a column or an array says about its content."""

import re
from typing import Literal, TypeAlias

Side: TypeAlias = Literal["query", "item"]

# From the surest sign of an id to the weakest.
PLAIN_ID = re.compile(r"_?ids?", re.IGNORECASE)
SUFFIXED_ID = re.compile(r"(?i:.*[ _.-]ids?|(?:item|user|product|movie|doc)ids?)|.*[a-z](?:Id|ID)")
ID_WORD = re.compile(
    r"(?:word|token|term|item|key|sku|uuid|identifier|isbn|asin)s?|vocab|vocabulary|\w*id:token", re.IGNORECASE
)
INDEX_NAME = re.compile(r"|unnamed: \d+(?:\.\d+)?|__index_level_\d+__|index|idx|level_0|row|#", re.IGNORECASE)
VECTOR_NAME = re.compile(r"(?:.*[ _./])?(?:emb|embedding|vec|vector|feature|factor)s?(?::\w+)?", re.IGNORECASE)

_QUERY = re.compile(r"query|queries|q|u|(?:user|customer|session|visitor|reviewer|shopper|member|viewer|listener)s?")
_ITEM = re.compile(r"i|(?:item|product|movie|book|track|song|article|doc|document|business|sku|isbn|(?:parent)?asin)s?")
# These say what an array or a column holds, and not whose it is.
_ROLE_WORD = re.compile(r"(?:id|idx|emb|embedding|vec|vector|feature|factor|weight|list|seq)s?|bias|biases")


def is_id_name(name: str) -> bool:
    return is_sure_id_name(name) or bool(ID_WORD.fullmatch(name)) or name.lower() in ("name", "label")


def is_sure_id_name(name: str) -> bool:
    """Whether a name ends in "id". Such a cell is surely a header, whereas "word" or "item" may be data."""
    return bool(PLAIN_ID.fullmatch(name) or SUFFIXED_ID.fullmatch(name))


def is_bias_name(name: str) -> bool:
    return not {"bias", "biases", "itembias", "userbias"}.isdisjoint(words(name))


def words(name: str) -> list[str]:
    """Return the words of a name in lower case, without the type that RecBole writes after a colon."""
    bare = re.sub(r":(?:token|float)(?:_seq)?$", "", name, flags=re.IGNORECASE)
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).lower())


def owner(name: str) -> str:
    """Return what a name is about: "user" for user_ids, userId and user_factors, and "" for ids or weight."""
    return "".join(word.removesuffix("bias") for word in words(name) if not _ROLE_WORD.fullmatch(word))


def side(name: str) -> Side | None:
    """Say whether a name is about queries or about items, if it tells."""
    subject = owner(name).removesuffix("id")
    if _QUERY.fullmatch(subject):
        return "query"
    return "item" if _ITEM.fullmatch(subject) else None
