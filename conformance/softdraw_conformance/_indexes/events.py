"""Sets of items whose probabilities a band is tested on. Single items are too rare to show much beside δ."""

import numpy as np

from softdraw.plugin import Array, Float64, Int64

_GROUPS = 8


def event_counts(distributions: Float64, rows: Int64) -> tuple[Array, Float64]:
    """Return how often each set was drawn, and its probability under the softmax, averaged over the queries.

    `distributions` has shape (B, N), and `rows`, shape (B, n), holds each query's draws. The sets are each item, runs
    and strides of row numbers, and each query's likeliest and least likely items.
    """
    n_rows = distributions.shape[1]
    order = np.argsort(-distributions, axis=1)
    ranks = np.take_along_axis(order.argsort(axis=1), rows, axis=1)
    by_row = np.stack([np.bincount(rows.ravel(), minlength=n_rows), distributions.mean(axis=0)])
    by_rank = np.stack(
        [np.bincount(ranks.ravel(), minlength=n_rows), np.take_along_axis(distributions, order, axis=1).mean(axis=0)]
    )
    numbers = np.arange(n_rows)
    parts = numbers * _GROUPS // n_rows
    runs = [(first <= parts) & (parts <= last) for last in range(_GROUPS) for first in range(last + 1)]
    strides = [numbers % _GROUPS == group for group in range(_GROUPS)]
    heads = [numbers < 2**power for power in range((n_rows - 1).bit_length())]
    tails = [~head for head in heads]
    counts, probabilities = np.hstack(
        [by_row, by_row @ np.transpose(runs + strides), by_rank @ np.transpose(heads + tails)]
    )
    return counts.astype(np.int64), probabilities
