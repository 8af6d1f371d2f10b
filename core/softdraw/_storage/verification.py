"""Decide which of a saved folder's files are checksummed before they are used, and check them."""

from softdraw._base.errors import InputError
from softdraw._storage.checksums import file_names, verify_files
from softdraw._storage.manifest import MANIFEST, Manifest, read_json
from softdraw._storage.record import RECORD, Record

INDEX = "index"
_SHARDS = "shards.json"
# These hand nothing to a search library, and range-check the arrays that their kernels index through.
_SELF_CHECKING_BACKENDS = ("naive", "quantized")
# A smaller file takes a few milliseconds.
_LARGEST_ALWAYS_CHECKED = 1 << 22


def read_record(manifest: Manifest) -> Record:
    """Check the size of every file, and return the verified record."""
    if _SHARDS in manifest.files:
        opener = "softdraw.distributed.ShardedLogLinear.load"
        raise InputError(f"{manifest.data.parent} holds a sharded model: open it with {opener}")
    verify_files(manifest.data, manifest.files, checksums=False)
    if RECORD not in manifest.files:
        raise InputError(f"{manifest.data.parent / MANIFEST} is damaged: it does not list {RECORD}")
    verify_files(manifest.data, {RECORD: manifest.files[RECORD]})
    return Record.from_json(read_json(manifest.data / RECORD), manifest.data / RECORD)


def verify_contents(manifest: Manifest, record: Record, *, everything: bool) -> None:
    """Compare checksums: of all files, unless large ones may be mapped unread."""
    everything = everything or record.backend not in _SELF_CHECKING_BACKENDS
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
