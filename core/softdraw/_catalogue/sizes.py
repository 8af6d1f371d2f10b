"""The numbers of items that a catalogue has had. Immutable."""

import bisect
from collections.abc import Iterable, Iterator


class Sizes:
    """A set of sizes, kept as runs, since a catalogue that changes an item at a time passes through every size.

    Run i is from `edges[2 * i]` up to, but not including, `edges[2 * i + 1]`.
    """

    def __init__(self, edges: tuple[int, ...] = ()) -> None:
        self._edges = edges

    @classmethod
    def of(cls, sizes: Iterable[int]) -> "Sizes":
        distinct = set(sizes)
        return cls(tuple(sorted(distinct ^ {size + 1 for size in distinct})))

    def __contains__(self, size: int) -> bool:
        return bisect.bisect_right(self._edges, size) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        for start, stop in zip(self._edges[::2], self._edges[1::2], strict=True):
            yield from range(start, stop)

    def including(self, size: int) -> "Sizes":
        if size in self:
            return self
        at = bisect.bisect_right(self._edges, size)
        before = self._edges[:at]
        after = self._edges[at:]
        # An edge that the new run shares with a neighbour joins the two.
        before = before[:-1] if before[-1:] == (size,) else (*before, size)
        after = after[1:] if after[:1] == (size + 1,) else (size + 1, *after)
        return Sizes(before + after)


NO_SIZES = Sizes()
