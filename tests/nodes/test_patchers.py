"""ComfyUI's own upscale models in our nodes, under its plain and its dynamic model patcher."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from comfyui import chain, node, running
from footage import make, play, scene
from PIL import Image

from damvsr import load_upscaler, read_video, upscale
from damvsr.video_core.runtime.host import Host

pytestmark = pytest.mark.slow
MODEL = "models/upscale_models/tiny.safetensors"
LOADER = {"model": node("UpscaleModelLoader", model_name=Path(MODEL).name)}


@pytest.fixture(scope="module", params=["ModelPatcher", "CpuDynamicPatcher"])
def patcher_name(request):
    return request.param


@pytest.fixture(scope="module")
def server(patcher_name, tmp_path_factory):
    base = tmp_path_factory.mktemp("patchers")
    for directory in ("custom_nodes", "input"):
        (base / directory).mkdir()
    shutil.copy(Path(__file__).with_name("comfy_dynamic.py"), base / "custom_nodes")
    tiny.save_upscaler(base / MODEL)
    make(base / "input" / "small.mp4", scene(4, 18, 32))
    with running(base, {"TEST_PATCHER": patcher_name}) as started:
        yield started


def run_and_free_memory(server, graph, last_node):
    """Returns the run, and the probe node's output."""
    probe = node("DescribePatchers", upscale_model=["model", 0], after=[last_node, 0])
    run = server.run(graph | LOADER | {"probe": probe})
    assert run.outcome == "success", run.error
    assert server.post("/free", unload_models=True, free_memory=True).ok
    return run, run.outputs["probe"]


def test_twenty_upscales_with_free_memory_between_leave_the_server_up(server, patcher_name):
    source = read_video(server.base / "input" / "small.mp4")
    expected = 255 * upscale(source, 2, model=server.base / MODEL).to_batch().numpy()
    for index in range(20):
        graph = chain(
            node("DAMVSRLoadVideo", file="small.mp4", duration=1 + index),  # never cached
            node("EAVSRUpscale", scale=2, height=0, upscale_model=["model", 0]),
            node("DAMVSRSaveVideo", format="mkv", codec="ffv1"),
        )
        run, probe = run_and_free_memory(server, graph, "3")
        assert probe["patcher"] == [patcher_name]
        assert np.abs(np.array(play(*run.files).frames) - expected).max() <= 2
    assert server.is_up()


def test_keyframes_load_the_model_through_its_own_patcher(server, patcher_name):
    frame = next(read_video(server.base / "input" / "small.mp4").frames())
    expected = load_upscaler(server.base / MODEL).enhance(0, frame, Host("cpu")).permute(1, 2, 0)
    for index in range(3):
        graph = chain(
            node("DAMVSRLoadVideo", file="small.mp4", duration=1 + index),
            node("DAMVSRKeyframes", scale=4, height=0, anchors=""),
        ) | {
            "3": node(
                "DAMVSRKeyframeImages", keyframes=["2", 0], frames="0", upscale_model=["model", 0]
            ),
            "4": node("SaveImage", images=["3", 0], filename_prefix="keyframe"),
        }
        run, probe = run_and_free_memory(server, graph, "3")
        assert probe["loaded"] == [patcher_name]
        assert np.abs(np.array(Image.open(*run.files)) - 255 * expected.numpy()).max() <= 2
