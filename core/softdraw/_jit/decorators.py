"""The one way that softdraw compiles a function with Numba."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

from softdraw._base.errors import SoftdrawError
from softdraw._jit.kernel_cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])


def _wait_for_compiler() -> None:
    """Hold a fork back while another thread compiles or loads a kernel. The child would wait on its locks for ever."""
    global_compiler_lock.acquire()
    ffi.lib._lock.__enter__()


def _release_compiler() -> None:
    ffi.lib._lock.__exit__(None, None, None)
    global_compiler_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_compiler, after_in_parent=_release_compiler, after_in_child=_release_compiler)


def kernel(function: F) -> F:
    """Compile on first use, release the GIL, and keep the result on disk.

    Never fastmath: masked logits are −inf, and that flag makes comparisons with them answer wrongly.
    """
    dispatcher = _dispatcher(function, nogil=True)
    dispatcher._cache = KernelCache(function)
    return cast(F, dispatcher)


def inline(function: F) -> F:
    """Compile a small helper into the kernels that call it."""
    return cast(F, numba.njit(nogil=True, error_model="numpy", forceinline=True)(function))


def helper(function: F) -> F:
    """Compile a function that only kernels call. With no wrapper for Python, it compiles sooner."""
    return _for_kernels(function, _nrt=True)


def bare(function: F) -> F:
    """Compile a helper that allocates nothing. It then counts no references, which would be atomic and slow."""
    return _for_kernels(function, _nrt=False)


def bare_inline(function: F) -> F:
    """Compile a `bare` helper into the kernels that call it."""
    return _for_kernels(function, _nrt=False, forceinline=True)


def _for_kernels(function: F, **options: bool) -> F:
    dispatcher = _dispatcher(function, no_cpython_wrapper=True, **options)
    # Numba would compile it again for each constant that it is passed.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, keywords: template(
        [numba.types.unliteral(one) for one in kinds], keywords
    )
    return cast(F, dispatcher)


def _dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    if numba.config.DISABLE_JIT:
        raise SoftdrawError("softdraw's kernels run only when Numba compiles them: unset NUMBA_DISABLE_JIT")
    return numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
