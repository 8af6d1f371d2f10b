"""`View`, a model seen through a standing filter."""

from collections.abc import Callable, Mapping

from softdraw._base.results import Guarantee
from softdraw._base.types import Array
from softdraw._catalogue.row_set import RowSet
from softdraw._catalogue.subsets import IdSet, ViewRows, standing_filter
from softdraw._catalogue.view_layouts import ViewFilters
from softdraw._loglinear.filterable import StandingFilter, View
from softdraw._queries.filters import standing_groups
from softdraw._queries.matches import Match, as_match


class LocalView(View):
    """A view of a `LogLinear`. `model_rows` gives that model's rows as they are at the time."""

    def __init__(self, model_rows: Callable[[], RowSet], filters: tuple[IdSet, ...], match: Match) -> None:
        self._model_rows = model_rows
        self._filters = ViewFilters(filters, match)

    def __len__(self) -> int:
        return self._current().size

    @property
    def width(self) -> int:
        return self._model_rows().catalogue.width

    @property
    def guarantee(self) -> Guarantee:
        return self._model_rows().guarantee

    @property
    def fingerprint(self) -> str:
        return self._model_rows().fingerprint

    @property
    def version(self) -> int:
        return self._model_rows().version

    @property
    def ids(self) -> Array:
        return self._current().ids

    @property
    def attributes(self) -> Mapping[str, Array]:
        rows = self._current()
        return rows.catalogue.attributes.take(rows.order).values()

    def _where(self, wanted: StandingFilter) -> View:
        whole = self._model_rows()
        catalogue = whole.catalogue
        filters = self._filters.filters
        for name, group in standing_groups(wanted.allow, wanted.exclude, catalogue, wanted.columns).items():
            filters += (standing_filter(catalogue, name, group, wanted.ignore_unknown),)
        match = self._filters.match
        if wanted.match is not None:
            match += as_match(wanted.match, "match", catalogue.attributes)
        view = type(self)(self._model_rows, filters, match)
        view._filters.within(whole)  # lay the rows out now, and not in the first request
        return view

    def _current(self) -> ViewRows:
        return self._filters.within(self._model_rows())
