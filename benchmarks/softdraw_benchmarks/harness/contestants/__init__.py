"""Who takes part in the comparison: every registered backend, and what users would write instead."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from softdraw import IndexPlugin
from softdraw._base.errors import InputError
from softdraw._cli.suggestions import suggest_name
from softdraw._registry.descriptors import Plugin
from softdraw._registry.discovery import _missing, install_hint, load_target, registry
from softdraw_benchmarks.harness.contestants.contestant import Contestant
from softdraw_benchmarks.workload import Workload

Maker = Callable[[Workload, int, int], Contestant]
_REHEARSAL_ROWS = 1024

_BASELINES = (
    Plugin("dense-numpy", f"{__name__}.dense_products:NumPySoftmax"),
    Plugin("dense-torch", f"{__name__}.dense_products:TorchSoftmax", requires=("torch",), extra="torch"),
    Plugin("dense-gumbel", f"{__name__}.dense_products:GumbelMax"),
    Plugin("faiss-top-k", f"{__name__}.top_k:FaissTopK", requires=("faiss",), extra="faiss"),
    Plugin("scann-top-k", f"{__name__}.top_k:ScannTopK", requires=("scann",), extra="scann"),
    Plugin("gumbel-mips", f"{__name__}.stored_noise:StoredNoise"),
)


def everyone() -> dict[str, Plugin]:
    """Return all contestants by name, baselines first. A backend with a baseline's name gets a prefix."""
    baselines = {plugin.name: plugin for plugin in _BASELINES}
    backends = registry().of_kind(IndexPlugin)
    return baselines | {f"backend:{name}" if name in baselines else name: one for name, one in backends.items()}


def choose(names: str | None) -> dict[str, Plugin]:
    """Return the contestants in a comma-separated list, or all of them."""
    known = everyone()
    chosen = list(known) if names is None else [name.strip() for name in names.split(",")]
    if unknown := [name for name in chosen if name not in known]:
        advice = suggest_name(unknown[0], known)
        raise InputError(f"unknown contestant {unknown[0]!r}: choose from {', '.join(known)}{advice}")
    return {name: known[name] for name in chosen}


def lacking(plugin: Plugin) -> str | None:
    """Say what to install, without importing anything that could crash this process."""
    missing = _missing(plugin)
    return f"needs {', '.join(missing)}: {install_hint(plugin.extra, *missing)}" if missing else None


def load(name: str, options: Mapping[str, Any] | None = None) -> Maker:
    plugin = everyone()[name]
    if isinstance(plugin, IndexPlugin):
        from softdraw_benchmarks.harness.contestants.backend import Backend

        return functools.partial(Backend, plugin.name, options=options)
    maker: Maker = load_target(plugin)
    return maker


def rehearse(make: Maker, workload: Workload, threads: int, seed: int) -> None:
    """Build on a few rows, so that imports and compilation count in neither the build's time nor its memory."""
    rows = np.ascontiguousarray(workload.features[:: max(1, len(workload.features) // _REHEARSAL_ROWS)])
    bias = None if workload.bias is None else np.zeros(len(rows))
    make(Workload(rows, workload.queries, workload.typical, bias), threads, seed).default().draw(workload.queries[0])
