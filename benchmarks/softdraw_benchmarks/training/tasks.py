"""The two tasks. Each supplies batches, its classes' true frequencies, and a fresh model with its optimiser."""

import re
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from softdraw.plugin import InputError
from softdraw.torch import IndexedLinear

WIDTH = 128
BATCH = 256
_N_TOPICS = 500
_CONTEXT = 3
_PASSAGE = 64
_NOT_DOCUMENTATION = {"site-packages", "dist-packages", "test", "tests", "idle_test"}


class Model(NamedTuple):
    encoder: nn.Module
    layer: IndexedLinear
    optimiser: torch.optim.Optimizer


class Task(Protocol):
    title: str
    frequencies: Tensor
    held_out: tuple[Tensor, Tensor]

    def batch(self, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]: ...
    def model(self) -> Model: ...


class Classes:
    """Classes follow Zipf's law, and an input is its class's prototype plus noise. The bias starts at log P(class)."""

    def __init__(self, n_classes: int) -> None:
        torch.manual_seed(0)
        topics = torch.randn(_N_TOPICS, WIDTH)[torch.randint(_N_TOPICS, (n_classes,))]
        self.title = f"{n_classes:,} classes"
        self._prototypes = 3 * functional.normalize(topics + torch.randn(n_classes, WIDTH))
        self.frequencies = functional.normalize(1 / torch.arange(10.0, n_classes + 10), p=1, dim=0)
        self._cumulative = self.frequencies.double().cumsum(0)[:-1]
        self.held_out = self.batch(1024, torch.Generator().manual_seed(1))

    def batch(self, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        classes = torch.searchsorted(self._cumulative, torch.rand(size, dtype=torch.float64, generator=generator))
        return self._prototypes[classes] + 0.2 * torch.randn(size, WIDTH, generator=generator), classes

    def model(self) -> Model:
        encoder = nn.Linear(WIDTH, WIDTH)
        layer = IndexedLinear(WIDTH, len(self.frequencies), sparse=True)
        assert layer.bias is not None
        with torch.no_grad():
            encoder.weight.copy_(torch.eye(WIDTH))
            layer.bias.copy_(self.frequencies.log())
        # The loss is a mean, and a class's row is pulled by few of the batch's examples, so its rate is the larger.
        rows: dict[str, Any] = {"params": [layer.weight], "lr": 0.1 * BATCH}
        return Model(encoder, layer, torch.optim.SGD([rows, {"params": [layer.bias, *encoder.parameters()]}], lr=0.1))


class NextWord:
    """Predict a word from the three before it. The layer starts knowing nothing of the words' frequencies."""

    def __init__(self, text: str) -> None:
        numbers: dict[str, int] = {}
        words = [numbers.setdefault(word, len(numbers)) for word in re.findall(r"\w+|[.,:;?!]", text)]
        if len(words) < 40 * _PASSAGE:
            raise InputError(f"the text must have at least {40 * _PASSAGE} words, not {len(words)}")
        self.title = f"next word: {len(words):,} words of text, {len(numbers):,} distinct"
        windows = torch.tensor(words).unfold(0, _CONTEXT + 1, 1)
        kept_back = torch.arange(len(windows)) // _PASSAGE % 20 == 0
        self._windows = windows[~kept_back]
        spare = windows[kept_back]
        spare = spare[np.random.default_rng(0).permutation(len(spare))[:4096]]
        self.held_out = spare[:, :-1], spare[:, -1]
        self.frequencies = torch.tensor(words).bincount() / len(words)

    def batch(self, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        windows = self._windows[torch.randint(len(self._windows), (size,), generator=generator)]
        return windows[:, :-1], windows[:, -1]

    def model(self) -> Model:
        words = nn.Embedding(len(self.frequencies), WIDTH, sparse=True)
        nn.init.normal_(words.weight, std=0.1)
        mixer = nn.Linear(_CONTEXT * WIDTH, WIDTH)
        encoder = nn.Sequential(words, nn.Flatten(), mixer, nn.Tanh())
        layer = IndexedLinear(WIDTH, len(words.weight), sparse=True)
        # Adagrad takes dense and sparse gradients alike, so every loss has the same optimiser.
        groups = [{"params": [words.weight, *layer.parameters()]}, {"params": [*mixer.parameters()], "lr": 0.02}]
        optimiser = torch.optim.Adagrad(groups, lr=0.1, initial_accumulator_value=1e-4)  # type: ignore[arg-type]
        return Model(encoder, layer, optimiser)


def python_documentation() -> str:
    """Return the docstrings and comments of this Python's standard library."""
    root = Path(sysconfig.get_path("stdlib"))
    found: list[str] = []
    for path in sorted(root.rglob("*.py")):
        if not _NOT_DOCUMENTATION.intersection(path.relative_to(root).parts):
            passages = re.findall(r'"""(.*?)"""|^ *# ([^\n]*)', path.read_text("utf-8", "replace"), re.S | re.M)
            found += map("".join, passages)
    return "\n".join(found)
