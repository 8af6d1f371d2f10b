"""Models survive pickling, copying, fork and spawn."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import pytest

import softdraw
from storage.saving import BACKENDS, FEATURES, WORDS, answers, in_a_fork, reloaded, small_model


def changed_and_tuned():
    model = small_model(ids=WORDS)
    model.add(["new"], FEATURES[:1], [0.0])
    model.remove(WORDS[:5])
    return model._with_settings({"scan": 0.5, "spread": 3.0})


def gumbel():
    return softdraw.GumbelMIPS(FEATURES, n_samples=4, pool_factor=2, backend="hskm", threads=1, seed=0)


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_survives_pickling(backend):
    model = small_model(backend)
    assert answers(pickle.loads(pickle.dumps(model))) == answers(model)


@pytest.mark.parametrize("make", [changed_and_tuned, gumbel])
def test_a_loaded_model_is_pickled_by_value(make, tmp_path):
    model, buffers = make(), []
    pickled = pickle.dumps(reloaded(model, tmp_path / "index"), 5, buffer_callback=buffers.append)
    (tmp_path / "index").rename(tmp_path / "gone")
    assert answers(pickle.loads(pickled, buffers=buffers)) == answers(model)
    assert answers(pickle.loads(pickle.dumps(model, 2))) == answers(model)


def test_models_pickled_together_still_share_their_catalogue():
    fast = changed_and_tuned()
    first, second = pickle.loads(pickle.dumps([fast, fast._with_settings(None)]))
    first.remove(["new"])
    assert (first.guarantee, second.guarantee) == ("approximate", "certified")
    assert (second.version, fast.version) == (3, 2)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_a_snapshot(duplicate):
    model = changed_and_tuned()
    snapshot, expected = duplicate(model), answers(model)
    model.remove(["new"])
    assert answers(snapshot) == expected != answers(model)
    assert answers(duplicate(gumbel())) == answers(gumbel())


def test_a_spawned_process_gives_the_same_draws(tmp_path):
    models = [changed_and_tuned(), gumbel()]
    models[0].save(tmp_path)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        sent, loaded = pool.map(answers, models), pool.submit(softdraw.load, tmp_path, threads=1)
        assert list(sent) == [answers(model) for model in models]
        assert answers(loaded.result()) == answers(softdraw.load(tmp_path, threads=1))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_gives_the_same_draws_and_may_change_its_copy(tmp_path):
    models = [reloaded(changed_and_tuned(), tmp_path), gumbel()]
    expected = [answers(model) for model in models]

    def use():
        assert [answers(model) for model in models] == expected
        models[0].remove(["new"])

    with models[0]._shared.lock:  # as if another thread were in the middle of a change
        assert in_a_fork(use) == 0
    assert models[0].version == 2
