"""A saved sharded model: one data folder that holds shards.json and an ordinary saved index for each shard."""

import re
from pathlib import Path
from typing import Any

from softdraw._base.errors import InputError, SoftdrawError
from softdraw._storage.checksums import verify_files
from softdraw._storage.manifest import SHARDS, Manifest, checked_format, read_json, write_json
from softdraw.distributed._catalogue import ShardedCatalogue
from softdraw.distributed._recipes import Recipe, Settings
from softdraw.distributed._shard import Shard, Summary, require_same

_FORMAT = 1
# An index cannot say that none of its items is possible, so its name does.
_SHARD_NAME = re.compile(r"(shard|impossible)-[0-9]{5,}")


def write_shards(catalogue: ShardedCatalogue, data: Path) -> None:
    summaries = catalogue.summaries
    names = [f"{'shard' if one.n_possible else 'impossible'}-{at:05}" for at, one in enumerate(summaries)]
    checksums = catalogue.placement.run(
        lambda submit: [submit.on_shard(at, _save, summaries[at], data / name) for at, name in enumerate(names)]
    )
    shards = [
        {"folder": name, "items": one.n_items, "checksum": checksum}
        for name, one, checksum in zip(names, summaries, checksums, strict=True)
    ]
    ids = "rows" if catalogue.numbered else "stored"
    write_json(data / SHARDS, {"sharded_format": _FORMAT, "ids": ids, "shards": shards})


def read_shards(manifest: Manifest) -> tuple[list[Recipe], bool, list[int]]:
    """Return the shards' recipes, whether ids are row numbers, and the checksum that each shard must have."""
    folder = manifest.data.parent
    path = manifest.data / SHARDS
    if SHARDS not in manifest.files:
        raise InputError(f"{folder} is not a sharded model: open it with softdraw.load, or list it as a shard")
    verify_files(manifest.data, {SHARDS: manifest.files[SHARDS]})
    content = read_json(path)
    version, ids, shards = (content.get(key) for key in ("sharded_format", "ids", "shards"))
    checked_format(version, _FORMAT, path)
    listed = isinstance(shards, list) and bool(shards) and all(map(_is_shard, shards))
    if ids not in ("rows", "stored") or not listed:
        raise InputError(f"{path} is damaged: it does not list the shards")
    verify_files(manifest.data, manifest.files, checksums=False)
    recipes = []
    for number, shard in enumerate(content["shards"]):
        place = manifest.data / shard["folder"]
        impossible = shard["folder"].startswith("impossible")
        recipes.append(Recipe(f"shard {number} ({place})", (place, None, None), shard["items"], impossible))
    return recipes, ids == "rows", [shard["checksum"] for shard in content["shards"]]


def _is_shard(entry: Any) -> bool:
    if not (isinstance(entry, dict) and isinstance(entry.get("folder"), str)):
        return False
    return bool(_SHARD_NAME.fullmatch(entry["folder"])) and all(
        type(entry.get(key)) is int for key in ("items", "checksum")
    )


def _save(shard: Shard, summary: Summary, folder: Path) -> int:
    """Save one shard, and return the checksum that it will have when it is loaded."""
    if not folder.parent.is_dir():
        raise SoftdrawError(f"its worker cannot see {folder.parents[1]}: save where the client and all workers can")
    require_same(shard, summary).model.save(folder)
    if summary.n_rows == summary.n_items:
        return summary.checksum
    # The checksum covers removed rows too, and the save has erased those.
    saved = Shard(0, Settings(threads=1, verify=False), not summary.n_possible, folder, None, None).open()
    assert saved is not None
    return saved.summary.checksum
