"""Saves on a file system whose `flock` fails, as NFS does without its lock service."""

import errno
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import softdraw
from softdraw._storage import atomic, locks

fcntl = pytest.importorskip("fcntl")


def remove_locks(monkeypatch, code=errno.ENOLCK):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


def model(n_rows):
    return softdraw.LogLinear(np.eye(n_rows), seed=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_save_works_and_leaves_the_usual_files(tmp_path, monkeypatch, code):
    remove_locks(monkeypatch, code)
    for n_rows in (2, 3):
        model(n_rows).save(tmp_path)
        assert len(softdraw.load(tmp_path).ids) == n_rows
    assert (len(list(tmp_path.iterdir())), (tmp_path / atomic.LOCK).is_file()) == (3, True)


@pytest.mark.parametrize("second_has_locks", [False, True])
def test_a_second_save_leaves_the_first_alone(tmp_path, monkeypatch, second_has_locks):
    """The second starts when the first has written its data, which an unlocked save would take for leftovers."""
    model(2).save(tmp_path)
    real_flock = fcntl.flock
    remove_locks(monkeypatch)
    monkeypatch.setattr(locks, "_LONGEST_WAIT_SECONDS", 0, raising=False)
    describe_files = atomic.describe_files

    def interrupted(data):
        monkeypatch.setattr(atomic, "describe_files", describe_files)
        if second_has_locks:
            monkeypatch.setattr(fcntl, "flock", real_flock)
        with pytest.raises(softdraw.SoftdrawError, match="another save"):
            model(4).save(tmp_path)
        return describe_files(data)

    monkeypatch.setattr(atomic, "describe_files", interrupted)
    model(3).save(tmp_path)
    assert len(softdraw.load(tmp_path).ids) == 3


def test_holders_take_turns(tmp_path, monkeypatch):
    remove_locks(monkeypatch)
    monkeypatch.setattr(locks, "_RETRY_SECONDS", 0.001, raising=False)
    inside = threading.Lock()

    def is_alone(_):
        with locks.exclusive(tmp_path / "lock"):
            alone = inside.acquire(blocking=False)
            time.sleep(0.001)
            if alone:
                inside.release()
        return alone

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_alone, range(150)))


def test_a_failed_save_lets_go(tmp_path, monkeypatch):
    remove_locks(monkeypatch)
    with pytest.raises(ZeroDivisionError):
        atomic.replace_contents(tmp_path, lambda _: 1 / 0)
    model(3).save(tmp_path)
    assert len(softdraw.load(tmp_path).ids) == 3


def test_after_a_killed_save_the_index_opens_and_the_error_says_what_to_delete(tmp_path, monkeypatch):
    model(2).save(tmp_path)
    remove_locks(monkeypatch)
    monkeypatch.setattr(locks, "_LONGEST_WAIT_SECONDS", 0)
    lock = tmp_path / atomic.LOCK
    lock.unlink()
    lock.mkdir()
    with pytest.raises(softdraw.SoftdrawError, match=r"delete the folder .*softdraw\.lock$"):
        model(3).save(tmp_path)
    assert len(softdraw.load(tmp_path).ids) == 2
    lock.rmdir()
    model(3).save(tmp_path)
    assert len(softdraw.load(tmp_path).ids) == 3
