"""A stand-in for the Hugging Face hub on this machine, serving a models folder."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import HfApi, constants, file_download, hf_hub_url

DISCONNECT = "disconnect"


class Hub(ThreadingHTTPServer):
    def __init__(self, models):
        super().__init__(("127.0.0.1", 0), Handler)
        self.models, self.address = models, f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.served = []
        """(file, first byte) for each download."""
        self.is_gated = self.corrupts = False
        self.tokens = []
        self.answering = threading.Event()
        self.answering.set()
        self.breaks_after = None
        """Bytes of each answer."""
        self.failures = []
        """For the next requests: a status, DISCONNECT, or None to answer as usual."""
        self.failure_headers = {}
        self.supports_ranges = True

    @property
    def environment(self):
        local = "127.0.0.1"
        return {
            "HF_ENDPOINT": self.address,
            "HF_HUB_OFFLINE": "0",
            "NO_PROXY": local,
            "no_proxy": local,
        }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.tokens.append(self.headers.get("Authorization"))
        self.server.answering.wait()
        if failure := self.server.failures and self.server.failures.pop(0):
            headers = self.server.failure_headers
            return None if failure == DISCONNECT else self.reply(failure, b"", headers)
        if listing := re.match(r"/api/models/[^/]+/([^/]+)/tree/", self.path):
            return self.reply(
                200, json.dumps(list(entries(self.server.models / listing[1]))).encode()
            )
        if not (asked := re.fullmatch(r"/[^/]+/([^/]+)/resolve/main/(.+)", self.path)):
            return self.reply(404, b"")
        if self.server.is_gated:
            return self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        content = (self.server.models / asked[1] / asked[2]).read_bytes()
        content = content[::-1] if self.server.corrupts else content
        first = (
            int(re.search(r"\d+", self.headers.get("Range", "0"))[0]) * self.server.supports_ranges
        )
        self.server.served.append((f"{asked[1]}/{asked[2]}", first))
        place = {"Content-Range": f"bytes {first}-{len(content) - 1}/{len(content)}"}
        self.reply(206 if first else 200, content[first:], place if first else {})

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: self.server.breaks_after])

    def log_message(self, *_):
        pass


def entries(folder):
    files = {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
    unneeded = ["svd.safetensors", "unet/diffusion_pytorch_model.bin", "README.md"]
    for name, content in (
        dict.fromkeys(unneeded * ("stable-video" in folder.name), b"") | files
    ).items():
        digest, size = hashlib.sha256(content).hexdigest(), len(content)
        large = {"lfs": {"oid": digest, "size": size, "pointerSize": 130}} if size > 5000 else {}
        yield {"type": "file", "path": name, "size": size, "oid": digest[:40], **large}


@contextmanager
def serving(models):
    with Hub(models) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()


def point_at(monkeypatch, address):
    monkeypatch.setattr(constants, "ENDPOINT", address)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    for module in (constants, file_download):  # older versions keep a copy
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    assert HfApi().endpoint == address and hf_hub_url("a/b", "c").startswith(address)
