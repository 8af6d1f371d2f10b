"""One machine's share of the queries of a job."""

import re
from typing import NamedTuple

from softdraw._base.errors import InputError


class Shard(NamedTuple):
    """Takes the runs of queries `number`, `number + total` and so on, counted from 0."""

    number: int = 0
    total: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
        if not found or not int(found[2]):
            raise InputError(f"--shard takes I/N, with N at least 1, such as 0/4 for the first of four, not {text!r}")
        shard = cls(int(found[1]), int(found[2]))
        if shard.number >= shard.total:
            last = f"{shard.total - 1}/{shard.total}"
            raise InputError(f"--shard {text} does not exist: shards count from 0, so the last is {last}")
        return shard
