"""Serve slates from a saved index over HTTP on 127.0.0.1, and swap in a new index without dropping a request.

\b
POST /slate   {"query": [...], "seen": [ids], "slots": 10} returns ids, log-probabilities and the fingerprint.
POST /reload  opens FOLDER again, once a new index has been saved over it.

Needs Flask. There is no authentication, and the server is Werkzeug's, which is meant for development: in production,
give `create_app(folder)` to a WSGI server, and reload each of its processes.
"""

import threading

import click
import flask
import numpy as np
from werkzeug.exceptions import BadRequest, HTTPException
from werkzeug.serving import make_server

import softdraw

MOST_SLOTS = 100
MOST_BYTES = 1 << 20


def recommend(model, query, seen, slots):
    draws = model.sample(query, slots, replace=False, exclude=seen, unknown="ignore", short="pad", propensities=True)
    return {
        "ids": draws.ids[: draws.lengths].tolist(),
        "log_prob": draws.log_prob.value[: draws.lengths].tolist(),
        "served": draws.log_prob.served,
        "fingerprint": draws.fingerprint,
    }


def warmed_up(folder):
    """Open an index, and pay for what its first requests would: reading pages, loading kernels and indexing ids."""
    model = softdraw.load(folder, threads=1, verify=True)  # the requests are what runs in parallel
    if not isinstance(model, softdraw.LogLinear):
        raise softdraw.SoftdrawError(f"{folder} holds a GumbelMIPS, which gives no slates")
    seen = []
    for query in np.random.default_rng(0).standard_normal((4, model.width)):
        seen = recommend(model, query, seen, 10)["ids"]
    return model


def is_flat_list(value):
    return isinstance(value, list) and all(type(one) in (str, int, float) for one in value)


def create_app(folder):
    app = flask.Flask(__name__)
    model = warmed_up(folder)
    reloading = threading.Lock()
    app.config["MAX_CONTENT_LENGTH"] = MOST_BYTES

    @app.post("/slate")
    def slate():
        body = flask.request.get_json()
        if not isinstance(body, dict) or not body.keys() <= {"query", "seen", "slots"}:
            raise BadRequest("send an object with query, and optionally seen and slots")
        query = body.get("query")
        seen = body.get("seen", [])
        slots = body.get("slots", 10)
        if not (is_flat_list(query) and is_flat_list(seen)):
            raise BadRequest("query must be a list of numbers, and seen a list of ids")
        if type(slots) is not int or not 1 <= slots <= MOST_SLOTS:
            raise BadRequest(f"slots must be a whole number from 1 to {MOST_SLOTS}")
        try:
            return recommend(model, query, seen, slots)  # `model` is read once, so a request keeps its index to the end
        except softdraw.SoftdrawError as error:
            raise BadRequest(str(error)) from None

    @app.post("/reload")
    def reload():
        nonlocal model
        with reloading:
            try:
                fresh = warmed_up(folder)  # the old index serves meanwhile
            except softdraw.SoftdrawError as error:
                flask.abort(409, f"still serving the old index: {error}")
            if fresh.width != model.width:
                flask.abort(409, f"still serving the old index: the new one has width {fresh.width}, not {model.width}")
            model = fresh
        return {"fingerprint": fresh.fingerprint}

    @app.errorhandler(HTTPException)
    def as_json(error):
        return {"error": error.description}, error.code

    return app


def listening(folder, port):
    """Return a server whose port opens only after the warm-up."""
    return make_server("127.0.0.1", port, create_app(folder), threaded=True)


@click.command(help=__doc__)
@click.argument("folder")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
def main(folder, port):
    try:
        server = listening(folder, port)
    except softdraw.SoftdrawError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Serving on http://127.0.0.1:{server.port}")
    server.serve_forever()


if __name__ == "__main__":
    main()
