"""A real ComfyUI with this pack in it, driven through its HTTP API."""

import hashlib
import json
import os
import site
import socket
import subprocess
import sys
import sysconfig
import time
import uuid
import venv
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import requests
import websocket
from comfyui_source import CACHE_DIRECTORY, fetch_comfyui
from footage import ROOT

WORKFLOWS = ROOT / "workflows"
# ComfyUI serves only the first folder of the several that it looks for, and examples/ is one.
TEMPLATES = sorted(path.stem for path in (ROOT / "example_workflows").glob("*.json"))
SERVED = "/api/workflow_templates/ComfyUI-damvsr"


def install():
    """ComfyUI's main.py, and a Python that sees this one's packages plus ComfyUI's own."""
    comfyui_directory, requirements_path = fetch_comfyui()
    # The virtual environment inherits this interpreter's packages, so each prefix has its own.
    prefix = CACHE_DIRECTORY / f"venv-{hashlib.sha256(os.fsencode(sys.prefix)).hexdigest()[:8]}"
    variables = {"base": prefix, "platbase": prefix}
    python = Path(sysconfig.get_path("scripts", "venv", variables), "python")
    if not (prefix / "ready").exists():
        # A copy of a conda interpreter would not find the libraries beside the original.
        venv.create(prefix, clear=True, symlinks=os.name != "nt", with_pip=True)
        shared = Path(sysconfig.get_path("purelib", "venv", variables), "shared.pth")
        shared.write_text("\n".join(site.getsitepackages()))
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements_path], check=True)
        (prefix / "ready").touch()
    return python, comfyui_directory / "main.py"


def run_script(script, *arguments, text=""):
    """With ComfyUI's Python, and its folder as the first argument."""
    python, main = install()
    path = ROOT / "tests" / "nodes" / script
    subprocess.run([python, path, main.parent, *arguments], input=text, text=True, check=True)


@contextmanager
def running(base, environment=None):
    python, main = install()
    for folder in ("custom_nodes", "input"):
        (base / folder).mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (base / "custom_nodes" / "ComfyUI-damvsr").symlink_to(ROOT, target_is_directory=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--cpu --listen 127.0.0.1 --port {port} --disable-api-nodes --database-url sqlite:///:memory:"
    with (base / "log.txt").open("w") as log:
        process = subprocess.Popen(
            [python, main, *flags.split(), "--base-directory", base],
            cwd=base,
            env={**os.environ, "HF_HUB_OFFLINE": "1", **(environment or {})},
            stdout=log,
            stderr=log,
        )
    try:
        server = Server(base, f"127.0.0.1:{port}", process.pid)
        deadline = time.monotonic() + 300
        while not server.is_up():
            assert process.poll() is None and time.monotonic() < deadline, (
                base / "log.txt"
            ).read_text()
            time.sleep(0.2)
        yield server
    finally:
        process.kill()
        process.wait()


@dataclass
class Run:
    outcome: str = ""
    error: str = ""
    stopped_at: str = ""
    """The kind of node that failed or was cancelled."""
    files: list = field(default_factory=list)
    progress: list = field(default_factory=list)
    """(node, share done) as the browser would hear it."""
    previews: list = field(default_factory=list)
    """The node on which each was shown."""
    outputs: dict = field(default_factory=dict)
    """What each node showed."""


@dataclass
class Server:
    base: Path
    address: str
    pid: int

    def get(self, path):
        return requests.get(f"http://{self.address}{path}", timeout=60)

    def post(self, path, **body):
        return requests.post(f"http://{self.address}{path}", json=body, timeout=60)

    def is_up(self):
        with suppress(requests.ConnectionError):
            return self.get("/system_stats").ok

    def run(self, graph, on_progress=lambda node, share: None):
        client, run = uuid.uuid4().hex, Run()
        with closing(
            websocket.create_connection(f"ws://{self.address}/ws?clientId={client}", 600)
        ) as events:
            reply = self.post("/prompt", prompt=graph, client_id=client)
            if not reply.ok:
                return Run("rejected", reply.text)
            while not run.outcome:
                message = events.recv()
                if isinstance(message, bytes):
                    run.previews.append(
                        json.loads(message[8 : 8 + int.from_bytes(message[4:8])])["node_id"]
                    )
                    continue
                kind, data = (json.loads(message)[key] for key in ("type", "data"))
                if kind == "progress":
                    run.progress.append((data["node"], data["value"] / data["max"]))
                    on_progress(*run.progress[-1])
                elif kind == "executed":
                    run.outputs[data["node"]] = data["output"]
                    saved = (data["output"] or {}).get("images", [])
                    run.files += [
                        self.base / f["type"] / f["subfolder"] / f["filename"] for f in saved
                    ]
                elif kind in ("execution_success", "execution_error", "execution_interrupted"):
                    run.outcome, run.error = (
                        kind.removeprefix("execution_"),
                        data.get("exception_message", ""),
                    )
                    run.stopped_at = data.get("node_type", "")
        return run


def template(name="upscale_video"):
    return json.loads((WORKFLOWS / "api" / f"{name}.json").read_text())


def node(kind, **inputs):
    """Our nodes take the template's values for inputs that are not given."""
    defaults = {each["class_type"]: each["inputs"] for each in template().values()}
    return {"class_type": kind, "inputs": {**defaults.get(kind, {}), **inputs}}


def chain(*nodes):
    """A graph in which each node's first output feeds the next."""
    graph = {str(number): each for number, each in enumerate(nodes, 1)}
    for number, each in enumerate(nodes[1:], 1):
        takes = {"CreateVideo": "images", "SaveImage": "images"}.get(each["class_type"], "video")
        each["inputs"][takes] = [str(number), 0]
    return graph


SMALL = {
    "DAMVSRLoadVideo": {"file": "small.mp4"},
    "DAMVSRKeyframes": {"scale": 2, "height": 0},
    "EAVSRUpscale": {"scale": 2, "height": 0},
    "DAMVSRBidirectionalSampler": {"steps": 2},
    "DA3Inference": {"resolution": 140},
}
"""Settings that make a template quick on the stand-in weights."""


def small(name, **changes):
    """A template on the small clip, with other inputs by the kind of node."""
    graph = template(name)
    for each in graph.values():
        inputs = each["inputs"]
        inputs |= SMALL.get(each["class_type"], {})
        inputs |= {"anchors": "9"} if inputs.get("anchors") else {}
        inputs |= changes.get(each["class_type"], {})
    return graph


def output_of(graph, kind):
    return [next(number for number, each in graph.items() if each["class_type"] == kind), 0]
