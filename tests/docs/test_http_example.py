"""examples/http_server.py, on a port of its own."""

import contextlib
import functools
import http.client
import importlib.util
import json
import logging.handlers
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import softdraw
from support.models import catalogue

FEATURES, _, QUERIES = catalogue("biased", 600, 16)
QUERY = QUERIES[0].tolist()
# Only ends a test that would otherwise hang.
PATIENCE = 300


def publish(folder, prefix, features=FEATURES):
    model = softdraw.LogLinear(features, ids=[f"{prefix}{row}" for row in range(600)], backend="quantized", seed=0)
    model.save(folder)
    return model.fingerprint


@pytest.fixture
def example():
    spec = importlib.util.spec_from_file_location("http_server", Path(__file__).parents[2] / "examples/http_server.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.LOOK_SECONDS = 1e6  # so that only /reload loads, unless a test says otherwise
    return module


def send(port, path, body=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, json.load(response)


@pytest.fixture
def post(example, tmp_path):
    publish(tmp_path, "old")
    server = example.listening(tmp_path, 0)
    assert server.socket.getsockname()[0] == "127.0.0.1"
    (thread := threading.Thread(target=server.serve_forever, args=[0.02])).start()
    yield functools.partial(send, server.port)
    server.shutdown()
    thread.join()


def test_the_port_opens_after_the_warm_up(example, tmp_path, monkeypatch):
    publish(tmp_path, "old")
    events, recommend = [], example.recommend
    monkeypatch.setattr(example, "recommend", lambda *given: events.append("request") or recommend(*given))
    monkeypatch.setattr(example, "make_server", lambda *_, **__: events.append("port"))
    example.listening(tmp_path, 0)
    assert events == ["request"] * 4 + ["port"]


def test_no_request_is_dropped_or_mixed_by_a_swap(example, post, tmp_path, monkeypatch):
    old, new = softdraw.load(tmp_path).fingerprint, publish(tmp_path, "new")
    in_flight, warming, may_swap, swapped = (threading.Event() for _ in range(4))
    recommend = example.recommend

    def paused(model, query, seen, slots):
        if slots == 7:  # the request that spans the swap
            in_flight.set()
            assert swapped.wait(PATIENCE)
        elif model.fingerprint == new:
            warming.set()
            assert may_swap.wait(PATIENCE)
        return recommend(model, query, seen, slots)

    def source(slots=10):
        status, answer = post("/slate", {"query": QUERY, "seen": ["old1", "new1"], "slots": slots})
        assert (status, len(set(answer["ids"])), len(answer["log_prob"])) == (200, slots, slots)
        assert {one[:3] for one in answer["ids"]} == {{old: "old", new: "new"}[answer["fingerprint"]]}
        return answer["fingerprint"]

    monkeypatch.setattr(example, "recommend", paused)
    with ThreadPoolExecutor(6) as pool:
        spanning = pool.submit(source, 7)
        assert in_flight.wait(PATIENCE)
        reload = pool.submit(post, "/reload")
        assert warming.wait(PATIENCE)
        assert set(pool.map(source, [10] * 8)) == {old}
        during = pool.map(source, [10] * 40)
        may_swap.set()
        assert reload.result() == (200, {"fingerprint": new})
        swapped.set()
        assert (len(list(during)), spanning.result(), source()) == (40, old, new)


def test_bad_requests_and_bad_indexes_leave_it_serving(post, tmp_path):
    for body, message in [
        ([], "send an object"),
        ({"query": QUERY, "sen": []}, "send an object"),
        ({"query": [QUERY]}, "list of numbers"),
        ({"query": [1, 2]}, "width 2"),
        ({"query": QUERY, "seen": [5]}, "its ids are strings"),
        ({"query": QUERY, "slots": 101}, "from 1 to 100"),
    ]:
        status, answer = post("/slate", body)
        assert (status, message in answer["error"]) == (400, True), answer
    publish(tmp_path, "new", FEATURES[:, :8])
    assert post("/reload")[0] == 409
    next(tmp_path.glob("*.json")).write_text("{")
    assert post("/reload")[0] == 409
    status, answer = post("/slate", {"query": QUERY, "seen": [f"old{row}" for row in range(1, 600)]})
    assert (status, answer["ids"]) == (200, ["old0"])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("is_preloaded", [True, False])
def test_every_process_follows_the_folder_and_keeps_its_index_if_the_new_one_is_bad(example, tmp_path, is_preloaded):
    old = publish(tmp_path, "old")
    preloaded = example.create_app(tmp_path) if is_preloaded else None
    context = multiprocessing.get_context("fork")
    started = context.Queue()
    logged = context.Queue()

    def serve():
        logging.getLogger("http_server").addHandler(logging.handlers.QueueHandler(logged))
        # Each has its own port, so that the test can ask every one.
        server = example.make_server("127.0.0.1", 0, preloaded or example.create_app(tmp_path), threaded=True)
        started.put(server.port)
        server.serve_forever()

    def served():
        return {send(port, "/slate", {"query": QUERY})[1]["fingerprint"] for port in ports}

    def wait_until_all_serve(fingerprint):
        deadline = time.monotonic() + PATIENCE
        while served() != {fingerprint}:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    workers = [context.Process(target=serve, daemon=True) for _ in range(3)]
    example.LOOK_SECONDS = 0.02
    for worker in workers:
        worker.start()
    example.LOOK_SECONDS = 1e6
    try:
        ports = [started.get(timeout=PATIENCE) for _ in workers]
        assert served() == {old}
        new = publish(tmp_path, "new")
        assert send(ports[0], "/reload") == (200, {"fingerprint": new})
        wait_until_all_serve(new)

        publish(tmp_path, "narrow", FEATURES[:, :8])
        records = [logged.get(timeout=PATIENCE) for _ in workers]
        assert {record.process for record in records} == {worker.pid for worker in workers}
        assert all("has width 8, not 16" in record.message for record in records)
        assert served() == {new}

        wait_until_all_serve(publish(tmp_path, "newest"))
        assert logged.empty()  # each tried the bad index once
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
