"""How much an approximate backend searches by default, so that `effort` means much the same in all of them."""

import math


def rows_to_scan(n_rows: int, k: int, effort: float) -> int:
    """Return how many rows a partition or hash index looks at: effort × 16 × max(k, √N), from k to N."""
    return min(n_rows, max(k, math.ceil(effort * 16 * max(k, math.sqrt(n_rows)))))


def cells_to_probe(n_rows: int, n_cells: int, k: int, effort: float, chosen: int | None) -> int:
    """Return effort × the number that the user chose, or else enough cells of average size for `rows_to_scan`."""
    wanted = chosen * effort if chosen else rows_to_scan(n_rows, k, effort) * n_cells / n_rows
    return min(n_cells, math.ceil(wanted))


def graph_beam(n_rows: int, k: int, effort: float, chosen: int | None) -> int:
    """Return a graph search's ef: effort × the user's, or else effort × max(2k, 128). No library raises it to k."""
    return min(n_rows, max(k, math.ceil(effort * (chosen or max(2 * k, 128)))))


def rows_to_rescore(n_rows: int, k: int, effort: float, k_factor: int) -> int:
    """Return how many rows to fetch from an index whose scores are estimates: k_factor × k at effort 1 and k ≥ 32."""
    return min(n_rows, k + math.ceil(effort * (k_factor - 1) * max(k, 32)))
