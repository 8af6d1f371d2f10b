"""Real kills, failed writes and overlapping saves leave the old index or the new one, whole."""

import contextlib
import itertools
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import softdraw
from storage.saving import (
    BACKENDS,
    FEATURES,
    WORDS,
    answers,
    contents,
    data_folder,
    in_a_fork,
    opened_like,
    small_model,
)

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def old():
    return softdraw.LogLinear(FEATURES[:10], threads=1)


def save_until_step(model, folder, last):
    steps = itertools.count()

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & os.O_CREAT
        if (writes or event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir")) and next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    model.save(folder)


def test_a_kill_before_any_step_leaves_one_whole_index(old, tmp_path):
    new, seen = small_model(ids=WORDS), []
    expected = {len(model): answers(model) for model in (old, new)}
    for step in itertools.count():
        old.save(tmp_path)  # which clears away what the last kill left
        assert len(list(tmp_path.glob("data-*"))) == 1
        code = in_a_fork(save_until_step, new, tmp_path, step)
        seen.append(len(softdraw.load(tmp_path, verify=True)))
        assert answers(opened_like(old if seen[-1] == len(old) else new, tmp_path)) == expected[seen[-1]]
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert seen == sorted(seen)
    assert seen.count(len(old)) > 15
    assert seen.count(len(new)) > 2


def test_a_killed_first_save_is_no_index_and_can_be_repeated(old, tmp_path):
    assert in_a_fork(save_until_step, old, tmp_path / "index", 5) == -signal.SIGKILL
    assert list((tmp_path / "index").glob("data-*"))
    with pytest.raises(softdraw.SoftdrawError, match="not a saved index"):
        softdraw.load(tmp_path / "index")
    old.save(tmp_path / "index")
    assert answers(opened_like(old, tmp_path / "index")) == answers(old)


@contextlib.contextmanager
def largest_file(n_bytes):
    """Make longer writes fail, as on a full disk. Python ignores the signal that comes with that."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_failed_write_is_an_error_and_changes_nothing(backend, old, tmp_path):
    new = small_model(backend)
    new.save(tmp_path / "trial")
    sizes = {len(content) for content in contents(data_folder(tmp_path / "trial")).values()}
    old.save(tmp_path / "index")
    before = contents(tmp_path / "index")
    # A library may overlook the loss of a file's last bytes, which it writes on closing.
    for limit in (0, max(sizes) // 2, *(size - 1 for size in sizes if size)):
        with pytest.raises(OSError, match=r"too large|written") as caught, largest_file(limit):
            new.save(tmp_path / "index")
        assert str(tmp_path / "index") in str(caught.value)
        assert contents(tmp_path / "index") == before
    assert answers(opened_like(old, tmp_path / "index")) == answers(old)


def test_saves_and_loads_may_overlap(tmp_path):
    models = [softdraw.LogLinear(FEATURES[:size]) for size in (10, 20, 30)]
    models[0].save(tmp_path)
    with ThreadPoolExecutor(3) as pool:
        saves = [pool.submit(model.save, tmp_path) for model in models * 5]
        while True:
            loaded = softdraw.load(tmp_path)
            assert loaded.features.tobytes() == FEATURES[: len(loaded)].tobytes()
            if all(save.done() for save in saves):
                break
    assert [save.exception() for save in saves] == [None] * 15
