"""`ShardedLogLinear`, the softmax model over a catalogue that is spread across Dask workers."""

import inspect
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from distributed import Client
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.results import Guarantee
from softdraw._base.seeds import index_seed
from softdraw._base.types import Ids
from softdraw._base.validate import as_copy, as_count, as_non_negative, as_real
from softdraw._files.read import read_vectors
from softdraw._files.vectors import Vectors
from softdraw._indexes.index import as_options
from softdraw._learning.sources import source_for
from softdraw._loglinear.filterable import FilterableModel, StandingFilter, View
from softdraw._storage.atomic import read_contents, replace_contents
from softdraw._storage.folder import as_folder
from softdraw._storage.manifest import Manifest
from softdraw.distributed._catalogue import ShardedCatalogue
from softdraw.distributed._folder import read_shards, write_shards
from softdraw.distributed._placement import Placement
from softdraw.distributed._recipes import Recipe, Settings, is_dask_array, recipes_for
from softdraw.distributed._rows import ShardedRows
from softdraw.distributed._source import ShardSource
from softdraw.distributed._view import sharded_view


class ShardedLogLinear(FilterableModel):
    """The model of `LogLinear`, P(i) = exp((θ·x_i + b_i) / temperature) / Z, with its items held by Dask workers.

    Draws have the distribution of the unsharded model, and the guarantee of the weakest shard. Arguments and results
    are those of `LogLinear`'s methods; the columns of a sparse or boolean filter are the items of each shard in turn. A
    seeded result does not depend on the workers. Any number of threads may call one model.

    Parameters
    ----------
    shards
        A list of arrays of shape (n, d), `Vectors`, vector files or saved indexes; or a Dask array, whose row chunks
        are the shards. Only workers open paths. A lost shard is made again, which is an error if its file or its
        chunk has changed. Every file of a saved index is checked against its checksum.
    client
        A `distributed.Client`. The default is the current one.
    bias, ids
        A list with an entry for each shard, or one value for each row if no shard is a path. An entry of None keeps
        what the shard's file holds. An entry of `ids` may be the `pathlib.Path` of a list of ids. If no shard has
        ids, they are row numbers across the shards.
    backend, options, typical_queries, seed
        As for `LogLinear`, for each shard that is not a saved index.
    read_options
        Keyword arguments of `read_vectors`, for every file.
    threads
        The most that one shard's build or call uses. Dask runs as many shards at once as a worker has threads.
    copy
        As for `LogLinear`: by default, the client keeps its own copy of each array that could change.
    timeout
        The seconds that a call waits while there is no worker, or a shard's worker is paused. It does not limit work.

    Examples
    --------
    >>> from distributed import Client
    >>> with Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0", protocol="tcp", host="127.0.0.1"):
    ...     with ShardedLogLinear([np.eye(3)[:2], np.eye(3)[2:]]) as model:  # leaving the block calls close()
    ...         best = model.top([1, 2, 3], 2).ids
    ...         model.save("sharded")
    ...     loaded = ShardedLogLinear.load("sharded")
    ...     print(best, len(loaded), loaded.width)
    ...     loaded.close()
    [2 1] 3 3
    """

    def __init__(
        self,
        shards: Iterable[ArrayLike | Vectors | str | os.PathLike[str]] | ArrayLike,
        *,
        client: Client | None = None,
        bias: ArrayLike | Sequence[ArrayLike | None] | None = None,
        ids: Ids | Sequence[Ids | os.PathLike[str] | None] | None = None,
        backend: str = "auto",
        options: Mapping[str, Any] | None = None,
        typical_queries: ArrayLike | None = None,
        read_options: Mapping[str, Any] | None = None,
        threads: int = 1,
        copy: bool | None = None,
        seed: int | np.random.Generator | None = None,
        timeout: float = 60.0,
    ) -> None:
        copy = as_copy(copy)
        building = {
            "backend": backend,
            "options": as_options(options, backend),
            "typical_queries": None if typical_queries is None else as_real(typical_queries, "typical_queries").copy(),
            # The client has dealt with its own arrays, but a Dask chunk may be one that the user still holds.
            "copy": copy if is_dask_array(shards) else False,
        }
        settings = Settings(
            threads=as_count(threads, "threads"),
            seed=index_seed(seed),
            building=building,
            reading=_as_read_options(read_options),
        )
        self._catalogue = _open(client, recipes_for(shards, bias, ids, copy), settings, timeout, None)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        client: Client | None = None,
        threads: int = 1,
        verify: bool = True,
        timeout: float = 60.0,
    ) -> Self:
        """Open what `save` wrote, on any number of workers. `verify` is as in `softdraw.load`.

        The folder must stay as it is while the model lives, since lost shards are loaded from it again.

        Parameters
        ----------
        folder
            A saved sharded model, which the client and all workers can read.
        client, threads, timeout
            As for the constructor.
        verify
            Whether to check every file against its checksum. The items themselves are checked either way.
        """
        settings = Settings(threads=as_count(threads, "threads"), verify=verify)

        def read(manifest: Manifest) -> ShardedCatalogue:
            recipes, numbered, checksums = read_shards(manifest)
            catalogue = _open(client, recipes, settings, timeout, numbered)
            for recipe, summary, checksum in zip(recipes, catalogue.summaries, checksums, strict=True):
                if summary.checksum != checksum:
                    catalogue.placement.close()
                    raise InputError(f"{recipe.label} is damaged: its items have changed since it was saved")
            return catalogue

        model = object.__new__(cls)
        model._catalogue = read_contents(as_folder(folder), read)
        return model

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Have each worker write its shards into `folder`, which the client and all workers must share.

        It must be new, empty or a saved model. That model is replaced in one step, and stays whole if this fails.

        Parameters
        ----------
        folder
            Where to write. The class's example saves a model and loads it again.
        """
        replace_contents(as_folder(folder), lambda data: write_shards(self._catalogue, data))

    def close(self) -> None:
        """Free the shards on the workers, as dropping the model also does. The client stays open."""
        self._catalogue.placement.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._catalogue)

    def __repr__(self) -> str:
        n_shards = len(self._catalogue.infos)
        return f"<ShardedLogLinear: {len(self)} items of width {self.width} in {n_shards} shards, {self.guarantee}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ShardedLogLinear belongs to its Dask client and cannot be pickled or copied: save it")

    @property
    def width(self) -> int:
        """d, the length of a row and of a query."""
        return self._catalogue.width

    @property
    def guarantee(self) -> Guarantee:
        """The guarantee of this model's draws: that of its weakest shard."""
        return self._catalogue.guarantee

    @property
    def fingerprint(self) -> str:
        """A hash of the items, equal to that of a `LogLinear` with the same rows, biases and ids."""
        return self._catalogue.fingerprint

    def _where(self, wanted: StandingFilter) -> View:
        return sharded_view(self._catalogue, [], wanted)

    def _current(self) -> ShardedRows:
        return ShardedRows(self._catalogue)


@source_for.register
def _source(model: ShardedLogLinear, random: np.random.Generator) -> ShardSource:
    return ShardSource(model._catalogue, random)


def _open(
    client: Any, recipes: Sequence[Recipe], settings: Settings, timeout: float, numbered: bool | None
) -> ShardedCatalogue:
    placement = Placement(client, recipes, settings, as_non_negative(timeout, "timeout"))
    try:
        return ShardedCatalogue(placement, numbered)
    except BaseException:
        placement.close()  # or the traceback would keep the shards on the workers
        raise


def _as_read_options(options: Any) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise InputError(f"read_options must be a dict, not a {type(options).__name__}")
    known = list(inspect.signature(read_vectors).parameters)[1:]
    if unknown := [name for name in options or () if name not in known]:
        raise InputError(f"read_options has {unknown[0]!r}, which is not one of {', '.join(known)}")
    return dict(options or {})
