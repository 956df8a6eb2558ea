"""Graphs around Chunk Start and Chunk End, and a ComfyUI that has the probe nodes."""

import json
from contextlib import contextmanager, suppress

from comfyui import node, running
from footage import ROOT

LOSSLESS = {"format": "mkv", "codec": "ffv1", "bit_depth": "16"}


@contextmanager
def probed(base):
    (base / "custom_nodes").mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (base / "custom_nodes" / "probes.py").symlink_to(ROOT / "tests/nodes/comfy_probes.py")
    with running(base) as server:
        yield server


def through(*body, file, frames=8, overlap=0, **chunking):
    """Each node of the body takes the one before as its `image`. They are numbered from 1."""
    chunking |= {"frames": frames, "overlap": overlap}
    graph = {
        "load": node("DAMVSRLoadVideo", file=file),
        "0": node("DAMVSRChunkStart", video=["load", 0], **chunking),
        "end": node("DAMVSRChunkEnd", images=[str(len(body)), 0]),
        "save": node("DAMVSRSaveVideo", video=["end", 0], **LOSSLESS),
    }
    for number, each in enumerate(body, 1):
        graph[str(number)] = node(each["class_type"], image=[str(number - 1), 0], **each["inputs"])
    return graph


def whole(graph):
    """The same body on all the frames at once, as without these nodes."""
    images = graph["end"]["inputs"]["images"]
    return graph | {
        "0": node("GetVideoComponents", video=["load", 0]),
        "end": node("CreateVideo", images=images, fps=25),
    }


def upscaling(name, *more, **options):
    upscale = node("ImageUpscaleWithModel", upscale_model=["model", 0])
    loader = node("UpscaleModelLoader", model_name=name)
    return through(upscale, *more, **options) | {"model": loader}


def record():
    return node("Record", first=["0", 1])


def recorded(base):
    """What Record has seen since the last call."""
    (path := base / "record.txt").touch()
    lines = [*map(json.loads, path.read_text().splitlines())]
    path.unlink()
    return lines


@contextmanager
def trap(base, frame, action):
    (base / "trap").write_text(f"{frame} {action}")
    try:
        yield
    finally:
        (base / "trap").unlink()
