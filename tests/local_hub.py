"""A model hub on loopback, which the real hub client talks to, with an empty cache of its own."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants


def _digest(content):
    return hashlib.sha1(content).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits, self.heads, self.requests, self.withheld = {}, {}, [], set()

    def publish(self, name, files):
        """`files` is a folder, or bytes by name. Gives the commit."""
        if not isinstance(files, dict):
            files = {path.name: path.read_bytes() for path in Path(files).iterdir()}
        commit = self.heads[name] = _digest(b"".join(files.values()))
        self.commits[commit] = files
        return commit

    def vanish(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(path)
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", path)
        name, kind, revision, file = found.groups() if found else (None,) * 4
        commit = hub.heads.get(name) if revision in (None, "main") else revision
        files = hub.commits.get(commit)
        if files is None or (kind == "resolve" and file not in files.keys() - hub.withheld):
            return self.send_error(404)
        listing = [{"type": "file", "path": key, "size": len(one), "oid": _digest(one)} for key, one in files.items()]
        answer = (
            listing
            if kind == "tree"
            else {"id": name, "sha": commit, "siblings": [{"rfilename": key} for key in files]}
        )
        body = files[file] if kind == "resolve" else json.dumps(answer).encode()
        self.send_response(200)
        for header, value in {"Content-Length": len(body), "ETag": _digest(body), "X-Repo-Commit": commit}.items():
            self.send_header(header, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = Hub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
    yield server
    server.vanish()
