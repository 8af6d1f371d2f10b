"""End on SIGTERM as on an error, so that partial and temporary files are removed first."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

_RETRY_SECONDS = 0.05


class _Terminated(KeyboardInterrupt):
    """As with Ctrl-C, no reader takes it for a damaged file, and no thread is waited for."""


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """On SIGTERM, leave the block by an exception and then die of the signal, as the sender expects."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    is_terminated = False
    usual_hook = sys.unraisablehook

    def unwind(*_: object) -> None:
        nonlocal is_terminated
        is_terminated = True
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second signal must not cut the clearing up short
        raise _Terminated

    def retry(unraisable: Any) -> None:
        """Python drops an exception raised in a finaliser or in a callback of the compiler, and the job would go on."""
        if isinstance(unraisable.exc_value, _Terminated):
            signal.signal(signal.SIGTERM, unwind)
            threading.Timer(_RETRY_SECONDS, signal.raise_signal, [signal.SIGTERM]).start()
        else:
            usual_hook(unraisable)

    sys.unraisablehook = retry
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.unraisablehook = usual_hook
        if is_terminated:
            signal.raise_signal(signal.SIGTERM)
            sys.exit(128 + signal.SIGTERM)  # a container's first process outlives the signal
