"""Turn a stream of queries into blocks of output rows, holding one bounded batch for each thread.

A seeded call's draws depend on its batch and its threads, and a seed for each query would forgo the quickest routes.
So the file alone decides the batches, and each is served by one thread: shards and threads only share them out.
"""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.attributes import NO_ATTRIBUTES
from softdraw._base.errors import InputError
from softdraw._base.seeds import derive_seed
from softdraw._base.threads import blas_threads, map_threads
from softdraw._base.types import Array
from softdraw._cli.column_options import ColumnOptions
from softdraw._cli.file_options import regrouped
from softdraw._cli.histories import Histories
from softdraw._cli.output import Block, as_id_type, id_type
from softdraw._cli.propensity_columns import PropensityColumns
from softdraw._cli.query_options import QueryInputs
from softdraw._cli.rule_options import RuleOptions
from softdraw._cli.shard import Shard
from softdraw._files.read import QueryBatch
from softdraw._gumbel.model import GumbelMIPS
from softdraw._loglinear.filterable import View
from softdraw._loglinear.model import LogLinear, current_rows, model_of

# Enough for a batch to be quick, and few enough to share out evenly. Seeded draws depend on it.
_QUERIES_A_RUN = 256
# A batch ends once its draws and excluded ids reach this number.
_ITEMS_A_BATCH = 1 << 18
# Fewer queries than this would not repay a view.
_QUERIES_A_VIEW = 64
_FILTERS = ("allow", "exclude", "match")


class Batch(NamedTuple):
    queries: QueryBatch
    first_row: int  # in the file of queries
    seen: list[Array] | None


class Served(NamedTuple):
    block: Block
    lengths: Array  # each query's number of rows


@dataclass(kw_only=True)
class SampleJob:
    """The flags of `softdraw sample`, and counts of what has been drawn so far.

    `style` is that of the output, or "parquet".
    """

    n_samples: int
    slate: bool
    propensities: PropensityColumns
    rules: RuleOptions
    columns: ColumnOptions
    shard: Shard
    threads: int
    seed: int | None
    pad: bool
    style: str
    n_queries: int = 0
    n_rows: int = 0
    n_short: int = 0

    def blocks(self, inputs: QueryInputs, histories: Histories | None) -> Iterator[tuple[int, Block]]:
        """Yield each batch's number of queries and its rows."""
        whole = inputs.model
        attributes = current_rows(whole).catalogue.attributes if isinstance(whole, LogLinear) else NO_ATTRIBUTES
        id_types = {"query": id_type(inputs.every_label(), self.style), "id": id_type([whole.ids], self.style)}
        model, conditions = _server(inputs, has_own_filters=bool(histories or self.columns.matches))
        conditions |= self.rules.arguments(attributes)

        def serve(batch: Batch) -> Served:
            given = conditions | self.columns.conditions(batch.queries, attributes)
            given["seed"] = self._seed(batch)
            if batch.seen:
                given["exclude"] = batch.seen
            return self._serve(model, batch.queries, given)

        batches = self._batches(inputs, histories)
        while some := list(itertools.islice(batches, self.threads)):
            with blas_threads(1):
                results = map_threads(serve, some, self.threads)
            for block, lengths in results:
                block |= {name: as_id_type(block[name], dtype) for name, dtype in id_types.items()}
                self.n_queries += len(lengths)
                self.n_rows += len(block["id"])
                self.n_short += int(np.count_nonzero(lengths < self.n_samples))
                yield len(lengths), block
        if histories:
            histories.warn_of_unasked()
        if self.n_short:
            counts = f"{self.n_short:,} of {self.n_queries:,} queries"
            warnings.warn(f"{counts} had too few possible items for -n {self.n_samples}", stacklevel=1)

    def _seed(self, batch: Batch) -> int | None:
        """One seed for every batch would give the queries at the same place in each the same noise."""
        if self.seed is None or not batch.first_row:
            return self.seed
        return derive_seed(self.seed, "batch", batch.first_row)

    def _batches(self, inputs: QueryInputs, histories: Histories | None) -> Iterator[Batch]:
        """Yield the shard's queries. If it has none, one empty batch still gives the output its columns."""
        for number, run in enumerate(regrouped(inputs.batches, _QUERIES_A_RUN)):
            if histories:  # for the other shards' queries too, whose pairs are no mistake
                histories.note_asked(run.ids)
            if number % self.shard.total == self.shard.number:
                yield from self._split(run, number * _QUERIES_A_RUN, histories)
        if number < self.shard.number:
            yield Batch(run.take(slice(0)), 0, None)

    def _split(self, run: QueryBatch, first_row: int, histories: Histories | None) -> Iterator[Batch]:
        """Yield a run whole, or in pieces if its draws and histories would take too much memory."""
        start = 0
        size = 0
        seen = []
        for stop, label in enumerate(run.ids.tolist(), 1):
            if histories:
                seen.append(histories.rows_of(label))
            size += self.n_samples + (len(seen[-1]) if seen else 0)
            if size >= _ITEMS_A_BATCH or stop == len(run.ids):
                excluded = histories.as_ids(seen) if histories else None
                yield Batch(run.take(slice(start, stop)), first_row + start, excluded)
                start = stop
                size = 0
                seen = []

    def _serve(self, model: LogLinear | View | GumbelMIPS, queries: QueryBatch, given: dict[str, Any]) -> Served:
        thetas = queries.features
        wanted = self.propensities
        if isinstance(model, GumbelMIPS):
            draws = model.sample(thetas, **given)
            lengths = np.full(len(thetas), self.n_samples)
            propensities = {}
        else:
            # Always padded, so that an error can name the query by its id rather than by its place in a batch.
            given = given | {"short": "pad"}
            count = max(1, min(self.n_samples, len(model))) if self.slate else self.n_samples
            if "slots" in given:
                given["slots"] = {slot: match for slot, match in given["slots"].items() if slot < count}
            draws = model.sample(
                thetas, count, replace=not self.slate, propensities=wanted.of_draws, rtol=wanted.rtol, **given
            )
            lengths = np.asarray(draws.lengths)
            self._refuse_short(queries, lengths)
            propensities = wanted.compute(model, thetas, draws, self.slate, given)
        columns: dict[str, Array] = {"id": draws.ids, "logit": draws.logits} | propensities
        constants: dict[str, Any] = {"guarantee": draws.guarantee}
        if propensities:
            constants["served"] = True
        if self.style != "table":
            constants["version"] = draws.version
            constants |= {} if draws.fingerprint is None else {"fingerprint": draws.fingerprint}
        owners, places = np.nonzero(np.arange(draws.ids.shape[1]) < lengths[:, None])
        block = {"query": queries.ids[owners], "slot" if self.slate else "draw": places}
        block |= {name: column[owners, places] for name, column in columns.items()}
        for name, value in constants.items():
            block[name] = np.array([value], object if isinstance(value, str) else None).repeat(len(owners))
        return Served(block, lengths)

    def _refuse_short(self, queries: QueryBatch, lengths: Array) -> None:
        short = np.flatnonzero(lengths < self.n_samples)
        if self.pad or not short.size:
            return
        at = short[0]
        left = f"only {lengths[at]} distinct items are" if lengths[at] else "no item is"
        cause = f"-n is {self.n_samples}, but {left} possible for query {queries.ids.item(at)!r}"
        if self.rules.at_most or self.rules.slots:
            cause += " under the slate's rules"
        for name, column in self.columns.matches.items():
            cause += f", with {name}={queries.cells[column][at]!r}"
        raise InputError(f"{cause}; --short pad gives it fewer rows")


def _server(inputs: QueryInputs, has_own_filters: bool) -> tuple[LogLinear | View | GumbelMIPS, dict[str, Any]]:
    """Return what to draw from, on one thread, and the shared conditions that it does not apply itself.

    Seeded draws differ in a view, so that choice depends on the file's first queries and never on the shard.
    """
    if isinstance(inputs.model, GumbelMIPS):  # only its BLAS has threads
        return inputs.model, dict(inputs.conditions)
    rows = current_rows(inputs.model)
    model = model_of(rows.catalogue, rows.settings, threads=1)
    filters = {name: value for name, value in inputs.conditions.items() if name in _FILTERS and value is not None}
    if filters and (has_own_filters or len(inputs.thetas) >= _QUERIES_A_VIEW):
        others = {name: value for name, value in inputs.conditions.items() if name not in _FILTERS}
        return model.where(**filters), others
    return model, dict(inputs.conditions)
