"""examples/http_server.py, on a port of its own."""

import contextlib
import http.client
import importlib.util
import json
import threading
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
    return module


@pytest.fixture
def post(example, tmp_path):
    publish(tmp_path, "old")
    server = example.listening(tmp_path, 0)
    assert server.socket.getsockname()[0] == "127.0.0.1"
    (thread := threading.Thread(target=server.serve_forever, args=[0.02])).start()

    def send(path, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)) as connection:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)

    yield send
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
