"""The two ways to find rows whose hashes are like a query's."""

import numpy as np

from softdraw.plugin import Array, Int64
from softdraw.plugin.provisional import inline, kernel

_BLOCK_ROWS = 2048


@kernel
def nearest_codes(codes: Array, query: Array, count: int) -> Int64:
    """Return the `count` rows of least Hamming distance from `query`, shape (words,). `codes` is (words, N)."""
    n_words, n_rows = codes.shape
    distances = np.zeros(n_rows, np.uint16)
    for start in range(0, n_rows, _BLOCK_ROWS):
        block = distances[start : start + _BLOCK_ROWS]
        for word in range(n_words):
            column = codes[word, start : start + _BLOCK_ROWS]
            wanted = query[word]
            for row in range(len(block)):
                block[row] += _count_ones(column[row] ^ wanted)
    histogram = np.zeros(64 * n_words + 1, np.int64)
    for distance in distances:
        histogram[distance] += 1
    limit = 0
    ties = count
    while ties > histogram[limit]:
        ties -= histogram[limit]
        limit += 1
    rows = np.empty(count, np.int64)
    filled = 0
    for row in range(n_rows):
        if distances[row] <= limit:
            if distances[row] == limit:
                if ties == 0:
                    continue
                ties -= 1
            rows[filled] = row
            filled += 1
    return rows


@kernel
def probe_tables(keys: Array, order: Array, query: Array, share: int) -> Int64:
    """Return, from each table, the query's whole bucket, topped up to `share` rows from the buckets beside it.

    `keys`, shape (tables, N), is sorted in each table, and `order` holds the keys' rows. Dropping a key's last bit
    merges neighbouring buckets, as in the LSH forest of Bawa, Condie and Ganesan (2005). `share` is at most N.
    """
    n_tables = len(keys)
    starts = np.empty(n_tables, np.int64)
    stops = np.empty(n_tables, np.int64)
    total = 0
    for table in range(n_tables):
        column = keys[table]
        key = np.int64(query[table])
        span = 1
        start, stop = _first_at_least(column, key), _first_at_least(column, key + 1)
        while stop - start < share:
            span *= 2
            lowest = key - key % span
            start = max(_first_at_least(column, lowest), stop - share)
            stop = min(_first_at_least(column, lowest + span), start + share)
        starts[table] = start
        stops[table] = stop
        total += stop - start
    rows = np.empty(total, np.int64)
    filled = 0
    for table in range(n_tables):
        for position in range(starts[table], stops[table]):
            rows[filled] = order[table, position]
            filled += 1
    return rows


@inline
def _first_at_least(ascending: Array, value: np.int64) -> int:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _count_ones(word: np.uint64) -> np.uint64:
    """LLVM turns this idiom into the CPU's own instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (word * np.uint64(0x0101010101010101)) >> np.uint64(56)
