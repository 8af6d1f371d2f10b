"""The one way that softdraw compiles a function with Numba."""

import contextlib
import functools
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])
_BARE = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile on first use, release the GIL, and cache on disk where a folder is writable.

    Never fastmath: masked logits are −inf, and that flag makes comparisons with them answer wrongly.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # raised when no cache folder is writable
        dispatcher.enable_caching()
        _watch_callees(dispatcher, function)
    return cast(F, dispatcher)


def inline(function: F) -> F:
    """Compile a small helper into the kernels that call it."""
    return cast(F, numba.njit(nogil=True, error_model="numpy", forceinline=True)(function))


def bare(function: F) -> F:
    """Compile a helper that allocates nothing. It then counts no references, which would be atomic and slow."""
    return cast(F, numba.njit(**_BARE)(function))


def bare_inline(function: F) -> F:
    """Compile a `bare` helper into the kernels that call it."""
    return cast(F, numba.njit(forceinline=True, **_BARE)(function))


def _watch_callees(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Make a cached kernel expire when code that it may inline changes: Numba watches only the kernel's own file."""
    folders = {Path(function.__code__.co_filename).parent, Path(__file__).parents[1] / "_kernels"}
    with contextlib.suppress(AttributeError, OSError):
        cache = dispatcher._cache._cache_file
        cache._source_stamp = (cache._source_stamp, sorted(stamp for folder in folders for stamp in _stamps(folder)))


@functools.cache
def _stamps(folder: Path) -> list[tuple[str, int]]:
    sources = ((path.name, path.read_bytes()) for path in folder.glob("*.py"))
    return [(name, zlib.crc32(text)) for name, text in sources if re.search(rb"@(kernel|inline|bare)|numba", text)]
