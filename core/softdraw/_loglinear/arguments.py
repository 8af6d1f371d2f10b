"""The arguments that every question to a model takes. Each is defined, checked and documented here, once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from numpy.typing import ArrayLike

from softdraw._base.seeds import is_per_query, stream_keys
from softdraw._base.types import Filter, Float64, Seed
from softdraw._base.validate import as_non_negative, as_queries
from softdraw._loglinear.filters import Selection, as_selection

F = TypeVar("F", bound=Callable[..., Any])


class Conditions(TypedDict, total=False):
    """The keyword arguments that shape the law. They mean the same in every method of every model.

    Attributes
    ----------
    temperature
        Divides the logits. The default is 1. At 0, draws are the best items and estimates are refused.
    exclude, allow
        Collections of ids for every query, or a SciPy sparse matrix or boolean array of shape (B, N) whose columns
        follow the model's `ids`. The law is the softmax over the items allowed and not excluded.
    """

    temperature: float
    exclude: Filter | None
    allow: Filter | None


_DEFAULTS: Conditions = {"temperature": 1.0, "exclude": None, "allow": None}


@dataclass(eq=False, slots=True)
class Arguments:
    """One call's checked arguments, for a local model and a sharded one alike.

    Attributes
    ----------
    thetas
        Shape (B, d).
    single
        Whether the user gave one query, and so gets results with no batch axis.
    keys
        The random key of each query.
    independent
        Whether each query has a seed of its own, and so must not depend on its batch or on the threads.
    """

    thetas: Float64
    single: bool
    temperature: float
    exclude: Selection | None
    allow: Selection | None
    keys: list[int]
    independent: bool

    @classmethod
    def checked(
        cls, theta: ArrayLike, conditions: Conditions, seed: Seed, purpose: str, *, n_items: int, width: int
    ) -> "Arguments":
        """Check a call to the method named `purpose`, which also names its random streams."""
        given = _DEFAULTS | conditions
        if len(given) > len(_DEFAULTS):
            unknown = next(name for name in conditions if name not in _DEFAULTS)
            raise TypeError(f"{purpose}() got an unexpected keyword argument {unknown!r}")
        thetas, single = as_queries(theta, width)
        exclude, allow = given["exclude"], given["allow"]
        return cls(
            thetas=thetas,
            single=single,
            temperature=as_non_negative(given["temperature"], "temperature"),
            exclude=None if exclude is None else as_selection(exclude, "exclude", len(thetas), n_items),
            allow=None if allow is None else as_selection(allow, "allow", len(thetas), n_items),
            keys=stream_keys(seed, len(thetas), purpose),
            independent=is_per_query(seed),
        )

    def shaped(self, batch: Any) -> Any:
        """Drop the batch axis if the user gave none."""
        return batch[0] if self.single else batch


def lists_conditions(method: F) -> F:
    """Spell out a method's `**conditions` in its signature, for `help` and for editors."""
    signature, keyword = inspect.signature(method), inspect.Parameter.KEYWORD_ONLY
    own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
    shared = [
        inspect.Parameter(name, keyword, default=default, annotation=Conditions.__annotations__[name])
        for name, default in _DEFAULTS.items()
    ]
    method.__signature__ = signature.replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
    return method
