"""As much of the Hugging Face Hub as a download needs, on localhost."""

import hashlib
import json
import re
import socket
import threading
import urllib.parse
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
from huggingface_hub import constants

COMMIT = "1234567890" * 4


class MockHub(ThreadingHTTPServer):
    """
    models: by name, the bytes of each file.
    refusal: a status and an error code, with which it answers every request for a file.
    cut_short: the files of which it sends only the first half.
    is_mirror: leaves out the code of a file that is not found.
    sent: the files that were asked for, in order.
    """

    def __init__(self, monkeypatch):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.models, self.refusal, self.cut_short, self.sent = {}, None, set(), []
        self.is_mirror = False
        self._monkeypatch, self._addresses = monkeypatch, []
        self._deaf = socket.socket()  # it holds a port, and never listens
        self._deaf.bind(("127.0.0.1", 0))

    def plug_in(self):
        self._lead_to(self.server_address)

    def unplug(self):
        self._lead_to(self._deaf.getsockname())

    def be_a_closed_proxy(self):
        """It refuses the tunnel that HTTPS asks for."""
        self._lead_to(self._deaf.getsockname(), "https")
        self._monkeypatch.setenv("https_proxy", "http://{}:{}".format(*self.server_address))
        self._monkeypatch.setenv("no_proxy", "")
        huggingface_hub.close_session()

    def _lead_to(self, address, scheme="http"):
        self._addresses.append(address)
        endpoint = "{}://{}:{}".format(scheme, *address)
        self._monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        self._monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)

    @contextmanager
    def in_place_of_the_real_one(self, cache):
        """With no token, no proxy, no waits between tries, and no connection to anything else."""
        patch, connect = self._monkeypatch, socket.create_connection

        def only_here(address, *arguments, **options):
            assert address in self._addresses, address
            return connect(address, *arguments, **options)

        patch.setattr(socket, "create_connection", only_here)
        patch.setattr("time.sleep", lambda _: None)
        patch.setenv("no_proxy", "127.0.0.1")
        settings = {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
        for name, value in (settings | {"HF_HUB_DISABLE_TELEMETRY": True}).items():
            patch.setattr(constants, name, value)
        self.plug_in()
        huggingface_hub.close_session()  # which has read the proxies
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        with self, self._deaf:
            try:
                yield self
            finally:
                self.shutdown()
                huggingface_hub.close_session()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        found = re.match(r"/(api/models/)?([^/]+/[^/?]+)/?(\w*)/?[^/?]*/?([^?]*)", urllib.parse.unquote(self.path))
        is_listing, name, action, path = found.groups() if found else (None,) * 4
        files = self.server.models.get(name)
        if files is None:
            self._answer(401, {"X-Error-Code": "RepoNotFound"})
        elif is_listing and action == "tree":
            entries = [{"type": "file", "path": x, "size": len(data), "oid": _tag(data)} for x, data in files.items()]
            self._answer(200, {}, json.dumps(entries).encode())
        elif is_listing:
            facts = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": x} for x in files]}
            self._answer(200, {}, json.dumps(facts).encode())
        elif self.server.refusal:
            self._answer(self.server.refusal[0], {"X-Error-Code": self.server.refusal[1]})
        elif path not in files:
            self._answer(404, {} if self.server.is_mirror else {"X-Error-Code": "EntryNotFound"})
        else:
            self._send_file(path, files[path])

    do_HEAD = do_GET

    def _send_file(self, path, data):
        if self.command == "GET":
            self.server.sent.append(path)
        start = int(re.match(r"bytes=(\d+)", self.headers.get("Range", "bytes=0"))[1])
        headers = {"ETag": f'"{_tag(data)}"', "Content-Length": len(data) - start}
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        stop = len(data) // 2 if path in self.server.cut_short else len(data)
        self._answer(206 if start else 200, headers, data[start:stop])

    def _answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"X-Repo-Commit": COMMIT, "Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _tag(data):
    return hashlib.sha1(data).hexdigest()
