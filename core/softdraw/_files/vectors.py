"""What reading a file gives."""

from dataclasses import dataclass

from softdraw._base.types import Array, Float32, Float64


@dataclass(frozen=True, eq=False, kw_only=True)
class Vectors:
    """The rows of a vector file, ready for `LogLinear(vectors.features, ids=vectors.ids, bias=vectors.bias)`.

    Attributes
    ----------
    ids
        Shape (N,), all distinct: an object array of str, or int64 (uint64 if the file needs it). Row numbers when
        the file has no ids.
    features
        Shape (N, d), finite, C-ordered and read-only. A memory map where the file stores float32, float16 or bfloat16
        in that order, and otherwise float32. A mapped file must stay unchanged while the array is in use.
    bias
        Shape (N,), float64, finite or −inf. None unless the file has a `bias`, or a column was chosen for it.
    attributes
        The columns that were named as `attributes`, for the argument of `LogLinear` with that name; or None. Each has
        shape (N,). Text is an object array, with None where a value is missing. Numbers are int64, or float64 with NaN.
        Booleans are bool, or objects if some are None.

    Examples
    --------
    >>> vectors = softdraw.Vectors(ids=np.array([7, 9]), features=np.eye(2, dtype=np.float32))
    >>> softdraw.LogLinear(vectors.features, ids=vectors.ids).top([0, 1], 1).ids
    array([9])
    """

    ids: Array
    features: Float32
    bias: Float64 | None = None
    attributes: dict[str, Array] | None = None
