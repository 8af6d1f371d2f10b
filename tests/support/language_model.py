"""A small language model with tied embeddings, and the loop that trains it with any loss."""

import datetime
import os

import torch
from torch import distributed, nn
from torch.nn import functional

from softdraw.torch import IndexedLinear, cross_entropy

N_WORDS, WIDTH = 1000, 16
# Keyword arguments for softdraw's loss. None is the dense one.
LOSSES = {"candidates": {"n_candidates": 250}, "index": {"rtol": 0.05}}


class Model(nn.Module):
    def __init__(self, mode, *, tied=True, sparse=False, **options):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.mixer = nn.Embedding(N_WORDS, WIDTH), nn.Linear(WIDTH, WIDTH)
        head = nn.Linear(WIDTH, N_WORDS)
        nn.init.normal_(self.words.weight, std=0.3)
        if tied:
            head.weight = self.words.weight
        self.head = head if mode is None else IndexedLinear.from_linear(head, backend="quantized", sparse=sparse)
        self.mode, self.options = mode, options

    def hidden(self, words):
        return self.mixer(self.words(words)).tanh()

    def forward(self, words, following):
        if self.mode is None:
            return functional.cross_entropy(self.head(self.hidden(words)), following, **self.options)
        return cross_entropy(self.head, self.hidden(words), following, **self.mode, **self.options)

    @torch.no_grad()
    def held_out_loss(self):
        words, following = batch(10**6, 1000)
        return functional.cross_entropy(self.head(self.hidden(words)).double(), following).item()


def batch(step, size=32):
    """Words under Zipf's law, each mostly followed by one other. A few targets are ignored."""
    generator = torch.Generator().manual_seed(step)
    words, others = (N_WORDS ** torch.rand(2, size, generator=generator)).long() - 1
    following = torch.where(torch.rand(size, generator=generator) < 0.8, 3 * words % N_WORDS, others)
    following[::16] = -100
    return words, following


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=0.03, weight_decay=0.05)


def train(model, optimiser, steps, *, autocast=False):
    for step in steps:
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = model(*batch(step))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimiser.step()


def train_in_parallel(rank, folder, n_steps):
    """Be one of two ranks, each with half of every batch. Save the parameters that each kind of loss ends with."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    torch.set_num_threads(1)
    store, wait = f"file://{folder}/store", datetime.timedelta(minutes=5)
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2, timeout=wait)
    found = {}
    for name, mode in LOSSES.items():
        for sparse in (False, True):
            model = Model(mode, tied=not sparse, sparse=sparse)
            parallel = nn.parallel.DistributedDataParallel(model)
            torch.manual_seed(rank)
            train_on(parallel, model, n_steps, slice(16 * rank, 16 * rank + 16), sparse=sparse)
            found[name, sparse] = model.state_dict()
    torch.save(found, f"{folder}/{rank}.pt")
    distributed.destroy_process_group()


def train_on(loss, model, n_steps, part, *, sparse):
    """Train on part of each batch. SparseAdam raises on a gradient that is not sparse."""
    optimisers = [adamw(model)]
    if sparse:
        body = [*model.words.parameters(), *model.mixer.parameters()]
        optimisers = [torch.optim.Adam(body, lr=0.03), torch.optim.SparseAdam(model.head.parameters(), lr=0.03)]
    for step in range(n_steps):
        model.zero_grad()
        loss(*(one[part] for one in batch(step))).backward()
        for optimiser in optimisers:
            optimiser.step()
