"""Say where a write failed. The system names the file when `open` fails, but not when a full disk stops a write."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def naming_failures(path: str | os.PathLike[str]) -> Iterator[None]:
    """Add `path` to an `OSError` that names no place, keeping its number."""
    try:
        yield
    except OSError as error:
        if error.filename is not None or os.fspath(path) in str(error):
            raise
        if error.errno is None:  # as from NumPy, which only counts the bytes
            raise OSError(f"{path} was not written in full ({error}): is the disk full?") from error
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
