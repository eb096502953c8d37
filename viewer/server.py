"""Serves the page on loopback. No request names a file: an image is a number, and is decoded before it is sent."""

import os
import re
import socket
import threading
import time
from functools import cache
from typing import Any, NoReturn, Self

import msgspec
from flask import Flask, Response, abort, request
from werkzeug.serving import WSGIRequestHandler, make_server

from ..cache import PriorCache
from ..configs.errors import DammError
from .details import describe_image, image_jpeg
from .figures import describe_cache, describe_priors
from .gallery import Query, order
from .inspection import Inspection
from .page import describe_page, describe_run_with_curves, plotly_script, render_page, to_json

_LOOPBACK = "127.0.0.1"
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)  # a tunnel may change the port
_SECONDS_BETWEEN_LOOKS = 2
_SECONDS_FOR_AN_IMAGE = 0.2
_IMAGE, _THUMBNAIL = (16_384, 92), (560, 80)  # longest side, and JPEG quality
_HEADERS = {
    "Cache-Control": "no-store",  # tomorrow this port may serve another dataset
    "Cross-Origin-Resource-Policy": "same-origin",  # other sites' pages may not show the images
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Server:
    """Serves from a thread while its `with` block lasts. `port` 0 takes any free one.

    A large dataset takes seconds to open, so until `inspection` is set, the page shows what `cache` alone tells.
    """

    def __init__(self, cache: PriorCache | None, port: int = 0, threshold: float | None = None) -> None:
        self.inspection: Inspection | None = None
        self.busy_until = 0.0  # reading waits until then, so that it does not slow the images that someone is opening
        try:
            listener = socket.create_server((_LOOPBACK, port))
        except OSError as error:
            raise DammError(
                f"Port {port} cannot be used ({os.strerror(error.errno or 0).lower()}). "
                "Give another with --port, or --port 0 for any free one."
            ) from None
        with listener:
            app = _app(self, describe_cache(cache) if cache else None, threshold)
            self._http = make_server(_LOOPBACK, port, app, threaded=True, request_handler=_Quiet, fd=listener.fileno())
            self.port: int = listener.getsockname()[1]
        self.address = f"http://{_LOOPBACK}:{self.port}/"

    def __enter__(self) -> Self:
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._http.shutdown()

    def show(self, inspection: Inspection) -> NoReturn:
        """Reads the images, and then follows the cache until the process is stopped."""
        self.inspection = inspection
        inspection.read(give_way=lambda: time.sleep(max(0, self.busy_until - time.monotonic())))
        while True:
            inspection.catch_up()
            time.sleep(_SECONDS_BETWEEN_LOOKS)


class _Quiet(WSGIRequestHandler):
    def log(self, *_: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        pass


def _app(server: Server, first_look: dict[str, Any] | None, threshold: float | None) -> Flask:
    app, page, plotly = Flask(__name__, static_folder=None), render_page(), cache(plotly_script)

    @app.before_request
    def refuse_foreign_hosts() -> None:
        """A site that points its name at loopback could otherwise read all this."""
        if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
            abort(400, "Open this page as localhost or 127.0.0.1. From another machine, use an SSH tunnel.")

    def opened(number: int = 0, split: str | None = None, subject: str | None = None) -> Inspection:
        if not (inspection := server.inspection):
            abort(503)
        if number >= inspection.size or split not in (None, *inspection.splits):
            abort(404)
        return inspection if subject in (None, *inspection.subjects) else abort(404)

    def reply(value: Any) -> Response:
        return Response(to_json(value), mimetype="application/json")

    @app.get("/")
    def index() -> str:
        return page

    @app.get("/plotly.js")
    def plotting() -> Response:
        return Response(plotly(), mimetype="text/javascript", headers={"Cache-Control": "max-age=3600"})

    @app.get("/api/about")
    def about() -> Response:
        return reply(server.inspection and describe_page(server.inspection, threshold))

    @app.get("/api/overview")
    def overview() -> Response:
        split = request.args.get("split")
        if not server.inspection or not server.inspection.version:
            return reply(first_look)
        return reply(describe_priors(opened(split=split, subject="priors"), split))

    @app.get("/api/run")
    def run() -> Response:
        return reply(describe_run_with_curves(opened()))

    @app.get("/api/order")
    def gallery() -> Response:
        query = msgspec.convert(request.args.to_dict(), Query, strict=False)
        return reply(order(opened(split=query.split, subject=query.subject), query))

    @app.get("/api/images/<int:number>")
    def details(number: int) -> Response:
        server.busy_until = time.monotonic() + _SECONDS_FOR_AN_IMAGE
        return reply(describe_image(opened(number), number, with_masks="masks" in request.args))

    @app.get("/<any(images, thumbnails):kind>/<int:number>.jpg")
    def pixels(kind: str, number: int) -> Response:
        jpeg = image_jpeg(opened(number), number, *(_IMAGE if kind == "images" else _THUMBNAIL))
        return Response(jpeg, mimetype="image/jpeg")

    @app.errorhandler(DammError)
    @app.errorhandler(msgspec.ValidationError)
    def explain(error: Exception) -> Response:
        return Response(str(error).encode(errors="replace"), 422, mimetype="text/plain")

    @app.after_request
    def protect(response: Response) -> Response:
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return app
