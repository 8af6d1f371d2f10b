"""Progress bars, shown only on a terminal and only for work that turns out to be long."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from tqdm import tqdm

T = TypeVar("T")
_DELAY_SECONDS = 1.0


def progress(items: Iterable[T], label: str, **options: Any) -> "tqdm[T]":
    """Iterate over `items` behind a bar on standard error. `options` go to tqdm."""
    from tqdm import tqdm

    return tqdm(items, desc=label, disable=None, delay=_DELAY_SECONDS, leave=False, **options)
