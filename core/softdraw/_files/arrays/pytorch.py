"""Tensors and state dicts saved by `torch.save`, loaded only through `weights_only=True`, which runs no code."""

import functools
import math
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from softdraw._base.ids import as_ids
from softdraw._base.types import Array
from softdraw._files.arrays.named import Arrays, Stored
from softdraw._files.source import Source, quoted

_FIRST_SAFE_VERSION = "2.10"
_DEEPEST = 4
_BLOCK_VALUES = 1 << 20


def pytorch_arrays(source: Source) -> Arrays:
    source.refuse_gzip("PyTorch")
    torch = source.library("torch", "torch")
    if torch.__version__ < _FIRST_SAFE_VERSION:
        cause = f"in {torch.__version__}, a file can get past weights_only=True (CVE-2026-24747)"
        raise source.error(f"needs PyTorch {_FIRST_SAFE_VERSION} or later: {cause}; or save it as safetensors")
    is_mapped = False
    if source.head.startswith(b"PK"):
        with zipfile.ZipFile(source.path) as archive:
            is_mapped = all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())
            n_bytes = sum(member.file_size for member in archive.infolist())
            source.check_memory(0 if is_mapped else n_bytes)
            # PyTorch itself never looks at the checksums, and can be told to write zeros in their place.
            if (damaged := archive.testzip()) is not None and any(member.CRC for member in archive.infolist()):
                raise source.error(f"is damaged: {quoted(damaged)} fails its checksum")
    else:
        source.check_memory(source.capacity)
    try:
        content = torch.load(source.path, "cpu", weights_only=True, mmap=is_mapped)
    except pickle.UnpicklingError:
        cause = "is damaged, or holds objects other than tensors, which are never unpickled"
        raise source.error(f"{cause}; save a tensor or a state_dict()") from None
    return dict(_arrays(torch, content, ()))


def _arrays(torch: Any, content: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Stored]]:
    """Yield each tensor and each list of ids, under its keys joined by slashes."""
    if isinstance(content, torch.Tensor):
        is_dense = content.layout == torch.strided and not (
            content.is_quantized or content.is_meta or content.is_nested
        )
        if not is_dense:
            yield (
                "/".join(path),
                Stored((0, 0), np.dtype([("a sparse, quantized or empty tensor", "V1")]), lambda: iter(())),
            )
            return
        # NumPy has neither bfloat16 nor float8.
        kind = torch.float32 if content.is_floating_point() and content.itemsize < 4 else content.dtype
        dtype = torch.empty(0, dtype=kind, device="cpu").numpy().dtype
        yield "/".join(path), Stored(tuple(content.shape), dtype, functools.partial(_blocks, content.detach(), kind))
    elif isinstance(content, list | tuple) and path and {*map(type, content)} in ({str}, {int}):
        ids = as_ids(content)
        yield "/".join(path), Stored(ids.shape, ids.dtype, lambda: ids)
    elif isinstance(content, Mapping | list | tuple) and len(path) < _DEEPEST:
        for key, value in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _arrays(torch, value, (*path, str(key)))


def _blocks(tensor: Any, kind: Any) -> Iterator[Array]:
    step = max(1, _BLOCK_VALUES // math.prod(tensor.shape[1:]))
    for start in range(0, len(tensor), step):
        yield tensor[start : start + step].to(kind).numpy(force=True)
