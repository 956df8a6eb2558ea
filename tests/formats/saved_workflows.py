"""The workflows in tests/data/0.4.0/workflows. Run as a script, it records them.

Its argument is a checkout of 0.4.0.
"""

import json
import lzma
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from comfyui import running

DATA = Path(__file__).parents[1] / "data" / "0.4.0"
WORKFLOW_DATA = DATA / "workflows"
WIDGET_TYPES = "INT", "FLOAT", "STRING", "BOOLEAN", "COMBO"


@contextmanager
def run_server(base_directory):
    for name, path in (
        ("custom_nodes", Path(__file__).with_name("comfy_fingerprint.py")),
        ("input", DATA / "sources" / "short.mp4"),
    ):
        (base_directory / name).mkdir(exist_ok=True)
        shutil.copy(path, base_directory / name)
    with running(base_directory) as server:
        yield server


def get_node_schemas(server):
    """Return the parts of each node's schema on which a saved workflow depends, by node id."""
    schemas = {}
    for node_id, info in server.get("/object_info").json().items():
        if node_id.startswith(("DAMVSR", "EAVSR")):
            inputs = {
                name: info["input"][group][name]
                for group in ("required", "optional")
                for name in info["input_order"].get(group, ())
            }
            schemas[node_id] = {
                "types": {name: spec[0] for name, spec in inputs.items()},
                "widgets": [name for name, spec in inputs.items() if spec[0] in WIDGET_TYPES],
                "options": {
                    k: v[1].get("options", []) for k, v in inputs.items() if v[0] == "COMBO"
                },
                "required": info["input_order"]["required"],
                "outputs": info["output"],
            }
    return schemas


def compute_subgraph_keys(server):
    """Return the hash of a video made by a chunk subgraph, and of one by a keyframe subgraph."""

    def make_node(class_type, **inputs):
        return {"class_type": class_type, "inputs": inputs}

    graph = {
        "load": load_workflows()["upscale_video"]["api"]["1"],
        "chunks": make_node("DAMVSRChunkStart", video=["load", 0], frames=2, overlap=0),
        "invert chunk": make_node("ImageInvert", image=["chunks", 0]),
        "chunk end": make_node("DAMVSRChunkEnd", images=["invert chunk", 0]),
        "chunk key": make_node("ShowFingerprint", video=["chunk end", 0]),
        "plan": make_node("DAMVSRKeyframes", video=["load", 0], scale=2, height=0, anchors=""),
        "keyframes": make_node("DAMVSRKeyframeStart", keyframes=["plan", 0]),
        "invert keyframe": make_node("ImageInvert", image=["keyframes", 0]),
        "keyframe end": make_node("DAMVSRKeyframeEnd", images=["invert keyframe", 0]),
        "references": make_node(
            "DAMVSRISRReference", keyframes=["plan", 0], upscale_model=["keyframe end", 0]
        ),
        "propagate": make_node("DAMVSRPropagate", references=["references", 0], base="bicubic"),
        "keyframe key": make_node("ShowFingerprint", video=["propagate", 0]),
    }
    graph["load"]["inputs"]["file"] = "short.mp4"
    run = server.run(graph)
    assert run.outcome == "success", run.error
    return {name: run.outputs[name]["text"][0] for name in ("chunk key", "keyframe key")}


def load_workflows():
    """Return each template of 0.4.0 in its `ui` and `api` forms, by name."""
    return json.loads(lzma.decompress((WORKFLOW_DATA / "templates.json.xz").read_bytes()))


def write_fixtures(checkout_directory, base_directory):
    workflows = {
        path.stem: {
            "ui": json.loads(path.read_bytes()),
            "api": json.loads((checkout_directory / "workflows/api" / path.name).read_bytes()),
        }
        for path in sorted(checkout_directory.glob("example_workflows/*.json"))
    }
    WORKFLOW_DATA.mkdir(exist_ok=True)
    (WORKFLOW_DATA / "templates.json.xz").write_bytes(lzma.compress(json.dumps(workflows).encode()))
    (base_directory / "custom_nodes").mkdir()
    (base_directory / "custom_nodes" / "ComfyUI-damvsr").symlink_to(checkout_directory)
    with run_server(base_directory) as server:
        fixtures = {"schemas": get_node_schemas(server), "keys": compute_subgraph_keys(server)}
    for name, value in fixtures.items():
        (WORKFLOW_DATA / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        write_fixtures(Path(sys.argv[1]).resolve(), Path(directory))
