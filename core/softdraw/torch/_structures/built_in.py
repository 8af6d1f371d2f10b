"""The built-in structures as distributions."""

from typing import Literal

from numpy.typing import ArrayLike
from torch import Tensor

from softdraw.torch._structures.distribution import Structure as Structure
from softdraw.torch._structures.distribution import TensorDraws as TensorDraws


class TopK(Structure):
    """k of n items, in drawn order. Scores (*batch, n) give values (*batch, k), and a k-hot dense form.

    Parameters
    ----------
    scores, lengths, validate_args
        As for `Structure`.
    k
        The number of items.
    short
        "pad" gives an input with fewer than k allowed items all of them, and then −1. The default is an error.

    Examples
    --------
    >>> TopK(torch.tensor([1.0, 3.0, 2.0]), 2).greedy
    tensor([1, 2])
    >>> TopK(torch.tensor([1.0, 3.0, 2.0]), 3, lengths=2, short="pad").greedy
    tensor([ 1,  0, -1])
    """

    def __init__(
        self,
        scores: Tensor,
        k: int,
        *,
        short: Literal["error", "pad"] = "error",
        lengths: Tensor | ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__("top_k", scores, lengths=lengths, validate_args=validate_args, k=k, short=short)

    @property
    def mode(self) -> Tensor:
        """The likeliest value, which is `argmax`: items by falling score."""
        return self.argmax


class Permutation(Structure):
    """A Plackett-Luce ranking. Scores (*batch, n) give the items in drawn order; the dense form is [place, item].

    Parameters
    ----------
    scores, lengths, validate_args
        As for `Structure`.

    Examples
    --------
    >>> Permutation(torch.tensor([1.0, 3.0, 2.0])).greedy
    tensor([1, 2, 0])
    """

    def __init__(
        self, scores: Tensor, *, lengths: Tensor | ArrayLike | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__("permutation", scores, lengths=lengths, validate_args=validate_args)

    @property
    def mode(self) -> Tensor:
        """The likeliest value, which is `argmax`: items by falling score."""
        return self.argmax


class SpanningTree(Structure):
    """Kruskal's tree. The upper triangle of scores (*batch, n, n) gives edges (*batch, n − 1, 2), with i < j.

    Parameters
    ----------
    scores, lengths, validate_args
        As for `Structure`.

    Examples
    --------
    >>> SpanningTree(torch.tensor([[0.0, 3, 1], [0, 0, 2], [0, 0, 0]])).greedy.tolist()
    [[0, 1], [1, 2]]
    """

    def __init__(
        self, scores: Tensor, *, lengths: Tensor | ArrayLike | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__("spanning_tree", scores, lengths=lengths, validate_args=validate_args)


class Arborescence(Structure):
    """A rooted directed tree. scores[..., i, j] is the arc i→j; values are parents (*batch, n), −1 at the root.

    Parameters
    ----------
    scores, lengths, validate_args
        As for `Structure`.
    root
        The node that has no parent.
    single_root
        Whether the root has exactly one child.

    Examples
    --------
    >>> Arborescence(torch.tensor([[0.0, 3, 1], [0, 0, 2], [0, 0, 0]])).greedy.tolist()
    [-1, 0, 1]
    """

    def __init__(
        self,
        scores: Tensor,
        *,
        root: int = 0,
        single_root: bool = False,
        lengths: Tensor | ArrayLike | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            "arborescence", scores, lengths=lengths, validate_args=validate_args, root=root, single_root=single_root
        )


class Matching(Structure):
    """A greedy perfect matching. Scores (*batch, n, n) give each row's column, (*batch, n).

    Parameters
    ----------
    scores, lengths, validate_args
        As for `Structure`.

    Examples
    --------
    >>> Matching(torch.tensor([[0.0, 3.0], [2.0, 1.0]])).greedy
    tensor([1, 0])
    """

    def __init__(
        self, scores: Tensor, *, lengths: Tensor | ArrayLike | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__("matching", scores, lengths=lengths, validate_args=validate_args)


class BinaryTree(Structure):
    """A binary tree over positions. Scores (*batch, n) give parents (*batch, n), −1 at the root.

    Parameters
    ----------
    scores, lengths, validate_args
        As for `Structure`.

    Examples
    --------
    >>> BinaryTree(torch.tensor([1.0, 3.0, 2.0])).greedy.tolist()
    [1, -1, 1]
    """

    def __init__(
        self, scores: Tensor, *, lengths: Tensor | ArrayLike | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__("binary_tree", scores, lengths=lengths, validate_args=validate_args)
