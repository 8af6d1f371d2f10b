"""Turn a stream of queries into blocks of output rows, holding one bounded batch at a time."""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.results import Draws
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array
from softdraw._cli.histories import Histories
from softdraw._cli.output import Block, as_id_type, id_type
from softdraw._cli.query_options import QueryInputs
from softdraw._gumbel.model import GumbelMIPS
from softdraw._loglinear.filterable import View
from softdraw._loglinear.model import LogLinear

# A batch ends once its draws and excluded ids reach this number.
_ITEMS_A_BATCH = 1 << 18
# Fewer queries than this would not repay a view.
_QUERIES_A_VIEW = 64


class Batch(NamedTuple):
    labels: Array
    thetas: Array
    seen: list[Array] | None


@dataclass
class SampleJob:
    """The flags of `softdraw sample`, and counts of what has been drawn so far.

    `rtol` is None for no propensities, and `with_origin` adds the columns that name the catalogue. `style` is that of
    the output, or "parquet".
    """

    n_samples: int
    slate: bool
    rtol: float | None
    seed: int | None
    pad: bool
    with_origin: bool
    style: str
    n_queries: int = 0
    n_rows: int = 0
    n_short: int = 0

    def blocks(self, inputs: QueryInputs, histories: Histories | None) -> Iterator[tuple[int, Block]]:
        """Yield each batch's number of queries and its rows."""
        model: LogLinear | View | GumbelMIPS = inputs.model
        id_types = {"query": id_type(inputs.every_label(), self.style), "id": id_type([inputs.model.ids], self.style)}
        conditions = dict(inputs.conditions)
        has_filter = conditions.get("allow") is not None or conditions.get("exclude") is not None
        if isinstance(model, LogLinear) and has_filter and (histories or len(inputs.thetas) >= _QUERIES_A_VIEW):
            model = model.where(conditions.pop("allow"), exclude=conditions.pop("exclude"))
        for number, batch in enumerate(self._batches(inputs, histories)):
            # One seed for every batch would give the queries at the same place in each the same noise.
            seed = derive_seed(self.seed, "batch", number) if number and self.seed is not None else self.seed
            own = conditions if batch.seen is None else conditions | {"exclude": batch.seen}
            block = self._block(model, batch, own | {"seed": seed})
            block |= {name: as_id_type(block[name], dtype) for name, dtype in id_types.items()}
            self.n_queries += len(batch.labels)
            self.n_rows += len(block["id"])
            yield len(batch.labels), block
        if histories:
            histories.warn_of_unasked()
        if self.n_short:
            counts = f"{self.n_short:,} of {self.n_queries:,} queries"
            warnings.warn(f"{counts} had too few possible items for -n {self.n_samples}", stacklevel=1)

    def _batches(self, inputs: QueryInputs, histories: Histories | None) -> Iterator[Batch]:
        later = ((one.ids, one.features) for one in inputs.later)
        for labels, thetas in itertools.chain([(as_ids(inputs.labels), inputs.thetas)], later):
            start = 0
            size = 0
            seen = []
            for stop, label in enumerate(labels.tolist(), 1):
                if histories:
                    seen.append(histories.of(label))
                size += self.n_samples + (len(seen[-1]) if seen else 0)
                if size >= _ITEMS_A_BATCH or stop == len(labels):
                    yield Batch(labels[start:stop], thetas[start:stop], seen or None)
                    start = stop
                    size = 0
                    seen = []

    def _block(self, model: LogLinear | View | GumbelMIPS, batch: Batch, given: dict[str, Any]) -> Block:
        if isinstance(model, GumbelMIPS):
            draws = model.sample(batch.thetas, **given)
            lengths = np.full(len(batch.labels), self.n_samples)
        else:
            # Always padded, so that an error can name the query by its id rather than by its place in a batch.
            given = given | {"replace": not self.slate, "short": "pad"}
            given |= {} if self.rtol is None else {"rtol": self.rtol}
            count = max(1, min(self.n_samples, len(model))) if self.slate else self.n_samples
            draws = model.sample(batch.thetas, count, propensities=self.rtol is not None, **given)
            lengths = np.asarray(draws.lengths)
            self._count_short(batch.labels, lengths)
        columns: dict[str, Array] = {"id": draws.ids, "logit": draws.logits}
        constants: dict[str, Any] = {"guarantee": draws.guarantee}
        if draws.log_prob is not None and not isinstance(model, GumbelMIPS):
            columns |= self._propensities(model, batch.thetas, draws, given)
            constants["served"] = draws.log_prob.served
        if self.with_origin:
            constants["version"] = draws.version
            constants |= {} if draws.fingerprint is None else {"fingerprint": draws.fingerprint}
        queries, places = np.nonzero(np.arange(draws.ids.shape[1]) < lengths[:, None])
        block = {"query": batch.labels[queries], "slot" if self.slate else "draw": places}
        block |= {name: column[queries, places] for name, column in columns.items()}
        for name, value in constants.items():
            block[name] = np.array([value], object if isinstance(value, str) else None).repeat(len(queries))
        return block

    def _count_short(self, labels: Array, lengths: Array) -> None:
        short = np.flatnonzero(lengths < self.n_samples)
        if short.size and not self.pad:
            found = lengths[short[0]]
            left = f"only {found} distinct items are" if found else "no item is"
            raise InputError(
                f"-n is {self.n_samples}, but {left} possible for query {labels.item(short[0])!r}; --short pad gives "
                "it fewer rows"
            )
        self.n_short += short.size

    def _propensities(
        self, model: LogLinear | View, thetas: Array, draws: Draws, given: dict[str, Any]
    ) -> dict[str, Array]:
        estimate = draws.log_prob
        assert estimate is not None
        columns: dict[str, Any] = {"probability": np.exp(estimate.value), "log_prob": estimate.value}
        columns["stderr"] = estimate.stderr
        whole = estimate.value
        if self.slate:
            columns["prefix_log_prob"] = whole = np.cumsum(estimate.value, axis=1)
        if self.slate and draws.ids.shape[1] > 1 and np.any(estimate.stderr):
            # A product over slots that share one estimate of Z would be too high on average.
            columns["inverse_propensity"] = model.inverse_propensity(thetas, draws.ids, **given).value
        else:
            with np.errstate(over="ignore"):
                columns["inverse_propensity"] = np.exp(-whole)
        return columns
