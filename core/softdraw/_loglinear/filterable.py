"""`where`, and the `View` that it returns."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Literal, NamedTuple

from softdraw._base.errors import InputError
from softdraw._base.results import Guarantee
from softdraw._base.types import Array, AttributeMatch, Filter, Ids
from softdraw._loglinear.methods import SoftmaxModel
from softdraw._queries.queries import is_chosen


class StandingFilter(NamedTuple):
    """The arguments of `where`."""

    allow: Filter | None
    exclude: Filter | None
    match: AttributeMatch | None
    ignore_unknown: bool
    columns: Ids | None


class FilterableModel(SoftmaxModel):
    """A model that takes standing filters."""

    def where(
        self,
        allow: Filter | None = None,
        *,
        exclude: Filter | None = None,
        match: AttributeMatch | None = None,
        unknown: Literal["error", "ignore"] = "error",
        columns: Ids | None = None,
    ) -> "View":
        """Return a view that pays for a filter once, and then answers like this model, with the same guarantee.

        The filter holds by id through this model's changes: a removed item is never served, and an added one joins a
        view that only excludes. Views nest, and take memory in proportion to their rows.

        Parameters
        ----------
        allow, exclude
            A collection of ids, or a boolean mask. The view has the items that are allowed and not excluded.
        match
            What the items' attributes must be, as in `Conditions`. Items join and leave as their attributes change.
        unknown
            "ignore" accepts ids that the model lacks, and applies the filter to them if they are added later.
        columns
            The id of each entry of a mask. The default is the whole model's `ids`.

        Examples
        --------
        >>> model = softdraw.LogLinear(np.eye(3), ids=["a", "b", "c"])
        >>> in_stock = model.where(exclude=["c"])
        >>> in_stock.top([1, 2, 3], 1).ids.tolist(), len(in_stock.where(["a", "c"]))
        (['b'], 1)
        """
        if isinstance(allow, Mapping):
            raise InputError("allow is a dict: give a list of the ids that you mean or, for attributes, match=")
        return self._where(StandingFilter(allow, exclude, match, is_chosen(unknown, "unknown", "ignore"), columns))

    @abstractmethod
    def _where(self, wanted: StandingFilter) -> "View":
        """Return the view that `where` asks for."""


class View(FilterableModel):
    """A model's items that pass a standing filter, as `where` returns them. Any number of threads may call one view.

    A filter or a boost may name any id of the whole model. A mask or a sparse filter has a column for each item of the
    whole model, unless `columns` names its columns, as `columns=view.ids` does.
    """

    def __repr__(self) -> str:
        return f"<View: {len(self)} items of width {self.width}, {self.guarantee}>"

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def width(self) -> int:
        """d, the length of a row and of a query."""

    @property
    @abstractmethod
    def guarantee(self) -> Guarantee:
        """The guarantee of the model's draws, and of this view's."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """The fingerprint of the whole model."""

    @property
    def version(self) -> int:
        """The version of the whole model."""
        return 0

    @property
    def ids(self) -> Array:
        """The ids of the view's items, in the model's order. A sharded model does not hold them in one place."""
        raise AttributeError("a view of a sharded model does not list its ids")

    @property
    def attributes(self) -> Mapping[str, Array]:
        """Each attribute's values in the order of `ids`, as in `LogLinear`."""
        raise AttributeError("a view of a sharded model has no attributes")
