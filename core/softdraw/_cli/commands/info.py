"""`softdraw info`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from softdraw._base.attribute_input import as_columns
from softdraw._base.errors import InputError
from softdraw._cli.facts import write_facts
from softdraw._cli.file_options import FileOptions, file_options
from softdraw._cli.headings import HeadedCommand
from softdraw._cli.model_options import is_saved_index
from softdraw._cli.output import Style, as_id_type, id_type, output_options
from softdraw._files.vectors import Vectors
from softdraw._loading import checked_record
from softdraw._storage.atomic import read_contents
from softdraw._storage.folder import as_folder
from softdraw._storage.manifest import Manifest
from softdraw._storage.verification import INDEX, verify_contents


@click.command(cls=HeadedCommand)
@click.argument("file")
@click.option("--verify/--no-verify", help="Compare every checksum of a saved index, or only the sizes.", default=False)
@output_options
@file_options
def info(file: str, verify: bool, style: Style, reading: FileOptions) -> None:
    """Describe a saved index, whose backend need not be installed, or a vector file."""
    if is_saved_index(file, reading):
        write_facts(describe_folder(as_folder(file), verify), style)
    elif verify:
        raise InputError(f"--verify is for a saved index, and {file} is not one")
    else:
        write_facts(_describe_vectors(reading.read(file), style), style)


def describe_folder(folder: Path, verify: bool = False) -> dict[str, Any]:
    def describe(manifest: Manifest) -> dict[str, Any]:
        record = checked_record(manifest)
        if verify:
            verify_contents(manifest, everything=True)
        sizes = {name: described["bytes"] for name, described in manifest.files.items()}
        facts = {
            name: value
            for name, value in record.items()
            if not name.endswith(("max_norm", "_sizes", "_names", "_digest"))
        }
        attributes = [one for one in record.get("attributes", ()) if isinstance(one, dict)]
        return facts | {
            "attributes": {str(one.get("name")): one.get("kind") for one in attributes},
            "guarantee": record.get("guarantee", "approximate"),
            "format": manifest.format,
            "bytes": sum(sizes.values()),
            "index_bytes": sum(size for name, size in sizes.items() if name.startswith(f"{INDEX}/")),
            "checked": "checksums" if verify else "sizes",
        }

    return read_contents(folder, describe)


def _describe_vectors(vectors: Vectors, style: Style) -> dict[str, Any]:
    ids = vectors.ids
    n_rows, width = vectors.features.shape
    columns = as_columns(vectors.attributes or {}, None, None, n_rows)
    return {
        "n_items": n_rows,
        "width": width,
        "ids": "text" if ids.dtype.kind == "O" else "rows" if np.array_equal(ids, np.arange(n_rows)) else "integers",
        "first_ids": as_id_type(ids[:5], id_type([ids], style)).tolist(),
        "has_bias": vectors.bias is not None,
        "attributes": {name: column.kind for name, column in columns.items()},
    }
