"""Real training loops, beside the same loops with the dense loss."""

import functools
import io

import pytest
import torch

from softdraw.torch import cross_entropy, log_partition
from support.language_model import LOSSES, N_WORDS, Model, adamw, batch, train, train_in_parallel, train_on
from support.layers import assert_same_gradients, dense_logits, dense_loss, problem

N_STEPS = 40
OPTIONS = {"plain": {}, "smoothed": {"label_smoothing": 0.1, "weight": torch.linspace(1, 2, N_WORDS)}}
each_loss = pytest.mark.parametrize("mode", LOSSES.values(), ids=LOSSES)


def trained(mode, options="plain", autocast=False):
    model = Model(mode, **OPTIONS[options])
    train(model, adamw(model), range(N_STEPS), autocast=autocast)
    return model


@functools.cache
def dense_result(options="plain", autocast=False):
    loss = trained(None, options, autocast).held_out_loss()
    assert loss < Model(None).held_out_loss() - 2
    return loss


@each_loss
@pytest.mark.parametrize(("options", "autocast"), [("plain", False), ("smoothed", False), ("smoothed", True)])
def test_adamw_with_clipping_and_tied_embeddings_follows_the_dense_loss(mode, options, autocast):
    model = trained(mode, options, autocast)
    assert model.head.weight is model.words.weight
    assert model.held_out_loss() == pytest.approx(dense_result(options, autocast), abs=0.1)


def test_with_every_class_a_candidate_the_loop_is_the_dense_one():
    ours, theirs = Model({"n_candidates": N_WORDS}).double(), Model(None).double()
    for model in (ours, theirs):
        train(model, adamw(model), range(10))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("name", LOSSES)
def test_resuming_from_a_checkpoint(name):
    model, file = Model(LOSSES[name]), io.BytesIO()
    optimiser = adamw(model)
    train(model, optimiser, range(N_STEPS // 2))
    torch.save([model.state_dict(), optimiser.state_dict(), torch.get_rng_state()], file)
    train(model, optimiser, range(N_STEPS // 2, N_STEPS))

    resumed = Model(LOSSES[name])
    optimiser, saved = adamw(resumed), torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    resumed.load_state_dict(saved[0])
    optimiser.load_state_dict(saved[1])
    torch.set_rng_state(saved[2])
    train(resumed, optimiser, range(N_STEPS // 2, N_STEPS))
    assert resumed.held_out_loss() == pytest.approx(dense_result(), abs=0.1)
    if name == "candidates":  # an index is built afresh, so only this mode repeats the run bit for bit
        torch.testing.assert_close(resumed.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.fixture
def compiler():
    yield torch.compile
    torch.compiler.reset()


@pytest.mark.slow
def test_candidates_compile_to_one_graph_that_trains_and_learns_its_proposal(compiler):
    model = Model(LOSSES["candidates"], **OPTIONS["smoothed"])
    compiled = compiler(model, backend="aot_eager", fullgraph=True)
    train(compiled, adamw(model), range(N_STEPS))
    assert model.held_out_loss() == pytest.approx(dense_result("smoothed"), abs=0.1)
    assert model.head._masses[0] > 10 / N_WORDS


@pytest.mark.slow
def test_a_compiled_graph_gives_the_dense_loss_outside_training(compiler):
    layer, queries, targets = problem(sparse=False)
    targets[1] = -100
    compiled = compiler(cross_entropy, backend="aot_eager", fullgraph=True)
    due = dense_loss(layer, queries, targets).item()
    assert compiled(layer, queries, targets, n_candidates=20).item() != pytest.approx(due, abs=1e-4)
    with torch.no_grad():
        assert compiled(layer, queries, targets, n_candidates=20).item() == pytest.approx(due, abs=1e-4)
    assert compiled(layer.eval(), queries, targets, n_candidates=20).item() == pytest.approx(due, abs=1e-4)


@pytest.mark.slow
def test_inductor_gives_the_dense_loss_and_gradients(compiler):
    torch.manual_seed(0)
    layer, queries, targets = problem(sparse=False)
    targets[1] = -100
    found = compiler(cross_entropy, fullgraph=True)(layer, queries.requires_grad_(), targets, n_candidates=3000)
    due = dense_loss(layer, queries, targets)
    assert found.item() == pytest.approx(due.item(), abs=0.02)
    assert_same_gradients(found, due, [queries, *layer.parameters()], 0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "sparse"),
    [
        ({"rtol": 0.05}, True),
        ({"rtol": 0.05}, False),
        ({"n_candidates": 250}, True),
        ({"n_candidates": 250, "seed": 0}, False),
    ],
)
def test_what_cannot_be_traced_runs_outside_the_graph(mode, sparse, compiler):
    models = [Model(mode, tied=False, sparse=sparse) for _ in range(2)]
    for model, loss in zip(models, (models[0], compiler(models[1], backend="aot_eager")), strict=True):
        torch.manual_seed(0)
        train_on(loss, model, 3, slice(None), sparse=sparse)
    torch.testing.assert_close(models[0].state_dict(), models[1].state_dict())


@pytest.mark.slow
def test_log_partition_under_compile(compiler):
    layer, queries, _ = problem()
    found = compiler(lambda given: log_partition(layer, 2 * given, rtol=0.003, seed=0), backend="aot_eager")(queries)
    torch.testing.assert_close(found.double(), dense_logits(layer, 2 * queries).logsumexp(1), rtol=0, atol=0.02)


@pytest.mark.slow
def test_two_ranks_stay_in_step_and_follow_one_process(tmp_path):
    torch.multiprocessing.spawn(train_in_parallel, (tmp_path, N_STEPS), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt", weights_only=True) for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert len(first) == 2 * len(LOSSES)
    for (_, sparse), state in first.items():
        alone, together = (Model({"rtol": 0}, tied=not sparse, sparse=sparse) for _ in range(2))
        train_on(alone, alone, N_STEPS, slice(None), sparse=sparse)
        together.load_state_dict(state)
        assert together.held_out_loss() == pytest.approx(alone.held_out_loss(), abs=0.15)
        assert together(*batch(0)) < Model(None)(*batch(0)) - 2
