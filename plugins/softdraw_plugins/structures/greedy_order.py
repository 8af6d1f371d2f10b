"""The order in which a greedy algorithm takes keys: by falling noise, and by rising index among ties."""

from softdraw.plugin import Float64, Int64
from softdraw.plugin.provisional import inline


@inline
def beats(noise: float, key: int, other_noise: float, other_key: int) -> bool:
    """Say whether a key comes before another."""
    return (noise > other_noise) | ((noise == other_noise) & (key < other_key))


@inline
def insert_in_order(noise: Float64, traces: Int64, row: int, count: int, key: int) -> None:
    """Add a key to the `count` that a row's trace holds. For n keys of a matrix, this is linear in its n² scores."""
    while count > 0 and beats(noise[row, key], key, noise[row, traces[row, count - 1]], traces[row, count - 1]):
        traces[row, count] = traces[row, count - 1]
        count -= 1
    traces[row, count] = key
