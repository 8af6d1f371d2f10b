"""Serve slates from a saved index over HTTP on 127.0.0.1, and swap in a new index without dropping a request.

\b
POST /slate   {"query": [...], "seen": [ids], "slots": 10} returns ids, log-probabilities and the fingerprint.
POST /reload  opens FOLDER again at once, and says whether that worked.

Each process also looks at FOLDER every second, and opens any new index that has been saved over it.

Needs Flask. There is no authentication, and the server is Werkzeug's, which is meant for development: in production,
give `create_app(folder)` to a WSGI server such as gunicorn.
"""

import logging
import os
import threading
import time
from pathlib import Path

import click
import flask
import numpy as np
from werkzeug.exceptions import BadRequest, HTTPException
from werkzeug.serving import make_server

import softdraw

MOST_SLOTS = 100
MOST_BYTES = 1 << 20
LOOK_SECONDS = 1.0
# An index that failed to load is tried again this often, in case the cause has passed.
RETRY_SECONDS = 60.0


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


class LatestIndex:
    """Keeps in `model` the latest good index of a folder.

    A request to reload reaches only one of a server's processes, so each process watches the folder for itself.
    """

    def __init__(self, folder):
        self._folder = Path(folder).absolute()
        self._loading = threading.Lock()
        self._loaded_manifest = self._manifest()
        self.model = warmed_up(self._folder)
        self._start_watching()
        if hasattr(os, "register_at_fork"):
            # A server that preloads the app then forks. A fork waits for any load to end, since the child would get
            # half of it, and the child starts a watcher of its own, since threads do not survive a fork.
            os.register_at_fork(
                before=self._loading.acquire,
                after_in_parent=self._loading.release,
                after_in_child=self._loading.release,
            )
            os.register_at_fork(after_in_child=self._start_watching)

    def reload(self, only_if_new=False):
        """Open the folder again and return its model; or raise, and keep the old one, which serves meanwhile."""
        with self._loading:
            manifest = self._manifest()  # read first, so that a save during the load is noticed later
            if only_if_new and manifest == self._loaded_manifest:
                return self.model
            fresh = warmed_up(self._folder)
            if fresh.width != self.model.width:
                raise softdraw.SoftdrawError(f"the new one has width {fresh.width}, not {self.model.width}")
            self.model = fresh
            self._loaded_manifest = manifest
            return fresh

    def _manifest(self):
        """Return the file that every save replaces as its last step, and that differs for each; None if unreadable."""
        try:
            return (self._folder / "softdraw.json").read_bytes()
        except OSError:
            return None

    def _start_watching(self):
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        refused_manifest = None
        retry_at = 0.0
        while True:
            time.sleep(LOOK_SECONDS)
            manifest = self._manifest()
            if manifest == refused_manifest and time.monotonic() < retry_at:
                continue
            try:
                self.reload(only_if_new=True)
            except Exception as error:  # whatever the cause, the next save must still be noticed
                logging.getLogger(__name__).error("process %d is still serving the old index: %s", os.getpid(), error)
                refused_manifest = manifest
                retry_at = time.monotonic() + RETRY_SECONDS


def is_flat_list(value):
    return isinstance(value, list) and all(type(one) in (str, int, float) for one in value)


def create_app(folder):
    app = flask.Flask(__name__)
    latest = LatestIndex(folder)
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
            return recommend(latest.model, query, seen, slots)  # read once, so a request keeps its index to the end
        except softdraw.SoftdrawError as error:
            raise BadRequest(str(error)) from None

    @app.post("/reload")
    def reload():
        try:
            return {"fingerprint": latest.reload().fingerprint}
        except softdraw.SoftdrawError as error:
            flask.abort(409, f"still serving the old index: {error}")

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
