"""Choose a worker for each shard, so that every thread has about as many items. `threads` is by worker."""

from collections.abc import Collection, Mapping, Sequence


def first_homes(homes: Sequence[str | None], weights: Sequence[int], threads: Mapping[str, int]) -> dict[int, str]:
    """Return a worker for each shard that has none."""
    loads = _loads(homes, weights, threads)
    chosen = {}
    for number in sorted((at for at, home in enumerate(homes) if home is None), key=lambda at: -weights[at]):
        chosen[number] = _least_loaded(loads, loads, weights[number], threads)
        loads[chosen[number]] += weights[number]
    return chosen


def moves(
    homes: Sequence[str], weights: Sequence[int], threads: Mapping[str, int], newcomers: Collection[str]
) -> dict[int, str]:
    """Return the shards to move to new workers. A move costs a build, so each must relieve a busier worker."""
    loads = _loads(homes, weights, threads)
    chosen = {}
    movable = [at for at, home in enumerate(homes) if home in threads and home not in newcomers]
    while movable and newcomers:
        number = max(movable, key=lambda at: (loads[homes[at]] / threads[homes[at]], weights[at]))
        movable.remove(number)
        home = homes[number]
        weight = weights[number]
        target = _least_loaded(newcomers, loads, weight, threads)
        if (loads[target] + weight) / threads[target] < loads[home] / threads[home] and loads[home] > weight:
            chosen[number] = target
            loads[home] -= weight
            loads[target] += weight
    return chosen


def _loads(homes: Sequence[str | None], weights: Sequence[int], threads: Mapping[str, int]) -> dict[str, int]:
    loads = dict.fromkeys(threads, 0)
    for home, weight in zip(homes, weights, strict=True):
        if home in loads:
            loads[home] += weight
    return loads


def _least_loaded(among: Collection[str], loads: Mapping[str, int], weight: int, threads: Mapping[str, int]) -> str:
    return min(sorted(among), key=lambda worker: (loads[worker] + weight) / threads[worker])
