"""Decide which of a saved folder's files are checksummed before they are used, and check them."""

from typing import Any

from softdraw._base.errors import InputError
from softdraw._storage.checksums import file_names, verify_files
from softdraw._storage.manifest import MANIFEST, Manifest, read_json
from softdraw._storage.record import RECORD

INDEX = "index"
# A smaller file takes a few milliseconds.
_LARGEST_ALWAYS_CHECKED = 1 << 22


def read_record(manifest: Manifest) -> dict[str, Any]:
    """Check the size of every file and the record's checksum, and return the record's content."""
    verify_files(manifest.data, manifest.files, checksums=False)
    if RECORD not in manifest.files:
        raise InputError(f"{manifest.data.parent / MANIFEST} is damaged: it does not list {RECORD}")
    verify_files(manifest.data, {RECORD: manifest.files[RECORD]})
    return read_json(manifest.data / RECORD)


def verify_contents(manifest: Manifest, *, everything: bool) -> None:
    """Compare the checksums of all files, or of the small ones only."""
    chosen = {
        name: described
        for name, described in manifest.files.items()
        if everything or described["bytes"] <= _LARGEST_ALWAYS_CHECKED
    }
    verify_files(manifest.data, chosen)
    # A backend opens its files by name, so it would read one that the manifest has lost. File managers add hidden ones.
    for name in file_names(manifest.data / INDEX):
        if f"{INDEX}/{name}" not in manifest.files and not name.rpartition("/")[2].startswith("."):
            raise InputError(f"{manifest.data / INDEX / name} is not listed in {MANIFEST}, so it cannot be verified")
