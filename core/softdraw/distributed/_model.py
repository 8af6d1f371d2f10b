"""`ShardedLogLinear`, the softmax model over a catalogue that is spread across Dask workers."""

import inspect
import os
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.results import Draws, Estimate, Guarantee, weakest
from softdraw._base.types import Array, Seed
from softdraw._base.validate import as_count, as_non_negative, as_real
from softdraw._files.read import read_vectors
from softdraw._loglinear.indexed_rows import as_options
from softdraw._loglinear.inference import Items, Pair, require_items, stacked
from softdraw._storage.atomic import read_contents, replace_contents
from softdraw._storage.folder import as_folder
from softdraw._storage.manifest import Manifest
from softdraw.distributed import _race, _sums
from softdraw.distributed._catalogue import Batch, ShardedCatalogue
from softdraw.distributed._folder import read_shards, write_shards
from softdraw.distributed._placement import Placement
from softdraw.distributed._recipes import Recipe, Settings, recipes_for
from softdraw.distributed._source import ShardSource


class ShardedLogLinear:
    """The model of `LogLinear`, P(i) = exp((θ·x_i + b_i) / temperature) / Z, with its items held by Dask workers.

    Draws have the law of the unsharded model, and the guarantee of the weakest shard. Arguments and results are
    those of `LogLinear`'s methods; the columns of a sparse or boolean filter are the items of each shard in turn.
    A seeded result does not depend on the workers. Any number of threads may call one model.

    Parameters
    ----------
    shards
        A list of arrays of shape (n, d), `Vectors`, vector files or saved indexes; or a Dask array, whose row chunks
        are the shards. Only workers open paths. None may change while the model lives: lost shards are made again.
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
    timeout
        The seconds to wait while there is no worker, or a shard's worker is paused. It does not limit work.
    """

    def __init__(
        self,
        shards: Any,
        *,
        client: Any = None,
        bias: Any = None,
        ids: Any = None,
        backend: str = "auto",
        options: Mapping[str, Any] | None = None,
        typical_queries: Any = None,
        read_options: Mapping[str, Any] | None = None,
        threads: int = 1,
        seed: int = 0,
        timeout: float = 60.0,
    ) -> None:
        typical = None if typical_queries is None else as_real(typical_queries, "typical_queries")
        settings = Settings(
            threads=as_count(threads, "threads"),
            seed=as_count(seed, "seed", minimum=0),
            building={"backend": backend, "options": as_options(options, backend), "typical_queries": typical},
            reading=_as_read_options(read_options),
        )
        self._catalogue = _open(client, recipes_for(shards, bias, ids), settings, timeout, None)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        client: Any = None,
        threads: int = 1,
        verify: bool = False,
        timeout: float = 60.0,
    ) -> Self:
        """Open what `save` wrote, on any number of workers. `verify` is as in `softdraw.load`.

        The folder must stay as it is while the model lives, since lost shards are loaded from it again.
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

    def sample(
        self,
        theta: Any,
        n_samples: int = 1,
        *,
        temperature: float = 1.0,
        replace: bool = True,
        exclude: Any = None,
        allow: Any = None,
        seed: Seed = None,
    ) -> Draws:
        """Draw from P, as `LogLinear.sample` does. Each shard sends back `n_samples` candidates for each query."""
        count, catalogue = as_count(n_samples, "n_samples"), self._catalogue
        batch = catalogue.batch(theta, temperature, exclude, allow, seed, "sample")
        parts = catalogue.ask(batch, _race.race, count, not replace)
        ids, logits = _race.earliest(parts, count, batch.cold, catalogue.id_type)
        batch.require_support(np.count_nonzero(logits > -np.inf, axis=1), count, "n_samples")
        ids, logits = ids.reshape(-1, count), logits.reshape(-1, count) + batch.offset
        return Draws(batch.shaped(ids), batch.shaped(logits), self.guarantee)

    def log_partition(
        self,
        theta: Any,
        *,
        rtol: float = 0.02,
        temperature: float = 1.0,
        exclude: Any = None,
        allow: Any = None,
        seed: Seed = None,
    ) -> Estimate:
        """Estimate log Z: a float, or shape (B,). exp(value) is unbiased for Z."""
        batch = self._catalogue.batch(theta, temperature, exclude, allow, seed, "log_partition")
        parts = self._weigh(batch, rtol, for_mean=False)
        log_z, log_error = _sums.total(parts)
        return self._estimate(batch, parts, (log_z + batch.offset, np.exp(log_error - log_z)))

    def expectation(
        self,
        theta: Any,
        *,
        rtol: float = 0.05,
        temperature: float = 1.0,
        exclude: Any = None,
        allow: Any = None,
        seed: Seed = None,
    ) -> Estimate:
        """Estimate E[x], shape (d,) or (B, d), with bias of order rtol².

        Each shard meets `rtol` for its own mass and its own mean. `stderr` is the error of the whole.
        """
        batch = self._catalogue.batch(theta, temperature, exclude, allow, seed, "expectation")
        parts = self._weigh(batch, rtol, for_mean=True)
        return self._estimate(batch, parts, _sums.mean(parts))

    def log_prob(
        self,
        theta: Any,
        ids: Any,
        *,
        replace: bool = True,
        cumulative: bool = False,
        rtol: float = 0.02,
        temperature: float = 1.0,
        exclude: Any = None,
        allow: Any = None,
        seed: Seed = None,
    ) -> Estimate:
        """Estimate log P of each id, or of each slot of a slate, as `LogLinear.log_prob` does."""
        batch = self._catalogue.batch(theta, temperature, exclude, allow, seed, "log_prob")
        wanted = _as_items(ids, batch, replace)
        parts, items = self._weigh_items(batch, wanted, rtol, replace, repeats=1)
        return self._estimate(batch, parts, _stacked([one.log_prob(cumulative) for one in items], wanted))

    def inverse_propensity(
        self,
        theta: Any,
        ids: Any,
        *,
        replace: bool = True,
        rtol: float = 0.02,
        temperature: float = 1.0,
        exclude: Any = None,
        allow: Any = None,
        seed: Seed = None,
    ) -> Estimate:
        """Estimate 1 / P without bias, of each id or each prefix of a slate, as `LogLinear.inverse_propensity` does."""
        batch = self._catalogue.batch(theta, temperature, exclude, allow, seed, "inverse_propensity")
        wanted = _as_items(ids, batch, replace)
        # A product of Ẑs is unbiased only if they are independent.
        repeats = 1 if replace else max(1, np.atleast_1d(wanted).shape[-1])
        parts, items = self._weigh_items(batch, wanted, rtol, replace, repeats)
        return self._estimate(batch, parts, _stacked([one.inverse_propensity() for one in items], wanted))

    def _learning_source(self, random: np.random.Generator) -> ShardSource:
        return ShardSource(self._catalogue, random)

    def _weigh(self, batch: Batch, rtol: float, for_mean: bool) -> list[_sums.Mass]:
        batch.require_warm()
        parts = self._catalogue.ask(batch, _sums.weigh, as_non_negative(rtol, "rtol"), for_mean)
        batch.require_support(_sums.total(parts)[0] > -np.inf, 1, "the number needed")
        return parts

    def _weigh_items(
        self, batch: Batch, ids: Array, rtol: float, replace: bool, repeats: int
    ) -> tuple[list[_sums.Mass], list[Items]]:
        batch.require_warm()
        ids, rtol = np.atleast_1d(ids), as_non_negative(rtol, "rtol")
        parts = self._catalogue.ask(batch, _sums.weigh_items, ids, rtol, replace, repeats, ids=ids)
        return parts, _sums.items(parts, np.broadcast_to(ids, (len(batch.thetas), ids.shape[-1])), replace)

    def _estimate(self, batch: Batch, parts: Sequence[_sums.Mass], pair: Pair) -> Estimate:
        guarantee = weakest(*(part.guarantee for part in parts))
        return Estimate(batch.shaped(pair[0]), batch.shaped(pair[1]), guarantee, served=self.guarantee != "approximate")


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


def _as_items(ids: Any, batch: Batch, replace: bool) -> Array:
    wanted = as_ids(ids)
    require_items(ids, wanted, None if batch.single else len(batch.thetas), replace, np.asarray)
    return wanted


def _stacked(pairs: list[Pair], ids: Array) -> Pair:
    return stacked(pairs, (len(pairs), *ids.shape[-1:]))
