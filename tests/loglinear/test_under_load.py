"""Large batches, many changes, threads, forks and Ctrl-C. These count bytes and work, and never time."""

import multiprocessing
import os
import signal
import threading
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from numba.core.compiler_lock import global_compiler_lock

import softdraw
from softdraw._base import threads
from softdraw._jit.decorators import inline
from softdraw._race import draw, rounds
from softdraw._race.kernels.byte_rows import ByteRows
from support.models import PATHS, build, catalogue

# Only a test that is about to fail waits this long.
PATIENCE = 30
CALLS = {
    "sample": lambda model, queries: model.sample(queries, 2, replace=False, propensities=True),
    "top": lambda model, queries: model.top(queries, 2),
    "log_partition": lambda model, queries: model.log_partition(queries),
    "log_prob": lambda model, queries: model.log_prob(queries, [0]),
    "expectation": lambda model, queries: model.expectation(queries),
    "log_prob_grad": lambda model, queries: model.log_prob_grad(queries, [0]),
    "inverse_propensity": lambda model, queries: model.inverse_propensity(queries, [0]),
    "position_prob": lambda model, queries: model.position_prob(queries, [0, 1]),
    "entropy": lambda model, queries: model.entropy(queries),
}
forks = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("method", CALLS)
def test_a_batch_holds_no_array_of_rows_for_each_query(method, backend, monkeypatch):
    features, _, queries = catalogue("flat", 20_000, 16)
    for module in ("routes", "pass_batches"):
        monkeypatch.setattr(f"softdraw._race.{module}.PRODUCTS_AT_ONCE", 8 * len(features))
    model, call = build(features, backend, threads=1), CALLS[method]
    call(model, queries)
    small, large = (peak_of(lambda n=n: call(model, np.tile(queries, (n, 1)))) for n in (2, 5))
    assert (large - small) / 24 < 10_000  # a query's logits are 160,000 bytes


@pytest.mark.parametrize("backend", PATHS)
def test_a_change_costs_what_it_changes(backend, monkeypatch):
    features, _, queries = catalogue("peaked", 21_000, 128)
    model, coded, on_grid = build(features[:1000], backend, threads=1), [], ByteRows.on_grid
    model.add(np.arange(1000, 20_999), features[1000:-1])
    model.update([1000], features[:1])
    model.sample(queries[0])
    monkeypatch.setattr(ByteRows, "on_grid", lambda rows, *grid: coded.append(len(rows)) or on_grid(rows, *grid))
    for change, n_rows in [
        (lambda: model.remove([5]), 0),
        (lambda: model.remove([5000]), 0),
        (lambda: model.add([-1], features[-1:]), 1),
        (lambda: model.update([6000, 7], features[:2]), 2),
    ]:
        coded.clear()
        peak = peak_of(lambda change=change: (change(), model.sample(queries[0])))
        assert sum(coded) == n_rows
        assert peak < 20_000 * 128  # less than the added rows' codes, which are a quarter of their features


def succeeds_in_a_fork(action):
    child = multiprocessing.get_context("fork").Process(target=action)
    child.start()
    child.join(PATIENCE)
    child.kill()
    return child.exitcode == 0


class Stall:
    """Stops the first thread that calls it, until the block ends."""

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def __call__(self):
        if not self.reached.is_set():
            self.reached.set()
            self.released.wait(2 * PATIENCE)

    def __enter__(self):
        assert self.reached.wait(PATIENCE)

    def __exit__(self, *_):
        self.released.set()


@forks
@pytest.mark.parametrize("backend", PATHS)
def test_a_change_in_progress_stalls_neither_another_model_nor_a_fork(backend, monkeypatch):
    features, _, queries = catalogue("flat", 300)
    busy, other, stall, on_grid = build(features, backend), build(features, backend), Stall(), ByteRows.on_grid

    def change_and_draw(model):
        model.update([1], features[:1])
        assert model.sample(queries[0]).version >= 1

    change_and_draw(build(features, backend))
    monkeypatch.setattr(ByteRows, "on_grid", lambda *given: stall() or on_grid(*given))
    with ThreadPoolExecutor(2) as pool:
        stalled = pool.submit(change_and_draw, busy)
        with stall:
            assert succeeds_in_a_fork(lambda: change_and_draw(busy))
            pool.submit(change_and_draw, other).result(PATIENCE)
        stalled.result()


@forks
def test_a_child_can_compile_though_its_parent_was_compiling():
    stall = Stall()

    def compile_slowly():
        with global_compiler_lock:
            stall()

    def compile_another():
        assert inline(lambda value: value + 1)(1) == 2

    with ThreadPoolExecutor(1) as pool:
        pool.submit(compile_slowly)
        with stall:
            threading.Timer(0.3, stall.released.set).start()
            assert succeeds_in_a_fork(compile_another)


def blas_counts():
    """Those of the whole process. An OpenMP build, such as the one that Faiss loads, has a count for each thread."""
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    return {library["num_threads"] for library in libraries if library.get("threading_layer") != "openmp"}


@pytest.fixture
def two_blas_threads(monkeypatch):
    """As in a process that started with two, where no thread has claimed the count."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    with ThreadPoolExecutor(1) as pool:
        limit = pool.submit(threadpoolctl.threadpool_limits, 2, "blas").result()
    if blas_counts() != {2}:
        pytest.skip("this BLAS has no count for the whole process")
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit.restore_original_limits).result()


@forks
@pytest.mark.usefixtures("two_blas_threads")
def test_blas_gets_its_threads_back_whichever_call_ends_last():
    first, second = Stall(), Stall()

    def hold(stall):
        with threads.blas_threads(1):
            stall()

    def require_two():
        assert blas_counts() == {2}

    with ThreadPoolExecutor(2) as pool:
        began_first = pool.submit(hold, first)
        with first:
            began_second = pool.submit(hold, second)
            with second:
                first.released.set()
                began_first.result()
                assert 1 in blas_counts()
                assert succeeds_in_a_fork(require_two)
        began_second.result()
        require_two()


@pytest.mark.usefixtures("two_blas_threads")
def test_batches_on_two_threads_leave_blas_as_it_was():
    features, _, queries = catalogue("flat")
    model = softdraw.LogLinear(features, backend="naive", threads=1)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(model.sample, [np.tile(queries, (4, 1))] * 40))
        assert blas_counts() == {2}


@pytest.mark.parametrize("backend", PATHS)
def test_sizes_that_cannot_fit_are_refused_before_any_work(backend, monkeypatch):
    features, _, queries = catalogue("flat", 300)
    model = build(features, backend)
    monkeypatch.setattr("softdraw._race.routes.run", lambda *_: pytest.fail("the work began"))
    with pytest.raises(softdraw.SoftdrawError, match=r"n_samples is .* need .* of memory, but .* is available"):
        model.sample(queries[0], 10**13)
    with pytest.raises(softdraw.SoftdrawError, match=r"k is 1000000000, but .*300"):
        model.top(np.tile(queries, (1000, 1)), 10**9)
    with pytest.raises(softdraw.SoftdrawError, match="of memory"):
        model.top(queries, 10**12, short="pad")


def test_an_index_that_cannot_be_built_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr("softdraw_plugins.quantized.building._describe", lambda *_: pytest.fail("the work began"))
    with pytest.raises(softdraw.SoftdrawError, match=r"width 20,000.* at most 16,384"):
        build(np.ones((4, 20_000)))
    monkeypatch.setattr("softdraw_plugins.quantized.building.available_bytes", lambda: 1e6)
    for shape in [(4, 1000), (50_000, 4)]:
        with pytest.raises(softdraw.SoftdrawError, match=r"needs at least .* MB .* but 1.0 MB is available"):
            build(np.ones(shape))


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize(("n_queries", "n_samples"), [(1, 4_000_000), (4000, 1000)])
def test_ctrl_c_stops_a_call_within_one_short_kernel(backend, n_queries, n_samples, monkeypatch):
    features, _, queries = catalogue("flat", 300)
    model, taken = build(features, backend, threads=1), []

    def interrupted(step):
        """Python sees a signal that came during a kernel only when the kernel returns."""

        def run(*arguments):
            result = step(*arguments)
            taken.append(int(np.ravel(result)[0]))
            if taken[-1]:
                signal.raise_signal(signal.SIGINT)
            return result

        return run

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        for module, name in ((rounds, "race"), (draw, "race_on_logits")):
            patch.setattr(module, name, interrupted(getattr(module, name)))
        try:
            model.sample(np.tile(queries[0], (n_queries, 1)), n_samples, seed=0)
        finally:
            signal.signal(signal.SIGINT, previous)
    assert 0 < sum(taken) <= min(n_samples, 1_000_000)
    again = [one.sample(queries, 5, seed=1).ids for one in (model, build(features, backend, threads=1))]
    assert (again[0] == again[1]).all()


def test_ctrl_c_does_not_wait_for_another_thread():
    stall, finished = Stall(), []

    def work(item):
        if threading.current_thread() is threading.main_thread():
            stall.reached.wait(PATIENCE)
            raise KeyboardInterrupt
        stall()
        finished.append(item)

    with pytest.raises(KeyboardInterrupt):
        threads.map_threads(work, range(10), 2)
    with stall:
        assert finished == []


@pytest.mark.parametrize(("busy_naps", "naps"), [(0, 1), (12, 13), (1000, 30)])
def test_timing_waits_for_spinning_threads_but_not_for_ever(monkeypatch, busy_naps, naps):
    slept = []
    clock = types.SimpleNamespace(sleep=slept.append, process_time=lambda: sum(slept[:busy_naps]))
    monkeypatch.setattr(threads, "time", clock)
    threads.wait_until_idle()
    assert len(slept) == naps
