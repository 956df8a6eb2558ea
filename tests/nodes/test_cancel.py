"""Cancel, pressed as soon as each kind of work shows progress."""

from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

import psutil
import pytest
from comfyui import chain, node, output_of, small
from footage import make, scene

pytestmark = pytest.mark.usefixtures("stand_ins")
LONG = {"file": "cancel.mp4"}
SHORT = {**LONG, "duration": 9}
"""Short enough to be held in memory."""


@pytest.fixture(scope="module")
def source(comfy):
    return make(comfy.base / "input" / LONG["file"], scene(150, 36, 64).repeat(30, 1, 1, 1))


def scoring():
    settings = {"layout": "wipe", "position": 0.5, "row": 0.5, "scores": "second against first"}
    compare = node("DAMVSRCompare", first=["1", 0], second=["1", 0], **settings)
    return chain(node("DAMVSRLoadVideo", **LONG)) | {
        "2": compare,
        "3": node("DAMVSRSaveVideo", video=["2", 0]),
    }


def keyframe_images():
    graph = chain(node("DAMVSRLoadVideo", **LONG), node("DAMVSRKeyframes", scale=2))
    return graph | {
        "3": node("DAMVSRKeyframeImages", keyframes=["2", 0]),
        "4": node("PreviewImage", images=["3", 0]),
    }


SAVER = "DAMVSRSaveVideo"
GRAPHS = {
    "reading": (
        "DAMVSRLoadVideo",
        small("upscale_video", DAMVSRLoadVideo=LONG | {"folder_fps": 1}),
    ),
    "a short upscale": (SAVER, small("upscale_video", DAMVSRLoadVideo=SHORT)),
    "a long upscale": (SAVER, small("upscale_video", DAMVSRLoadVideo=LONG)),
    "scoring": ("DAMVSRCompare", scoring()),
    "keyframes": ("DAMVSRKeyframeImages", keyframe_images()),
    "propagating": (SAVER, small("propagate_upscaler", DAMVSRLoadVideo=SHORT)),
    "sampling": (SAVER, small("restore_accelerated", DAMVSRLoadVideo=SHORT)),
}


@pytest.mark.parametrize("work", GRAPHS)
def test_it_stops_there_lets_go_of_its_source_and_the_next_run_works(comfy, source, work):
    (kind, graph), shares, asked = GRAPHS[work], [], []

    def cancel(name, share):
        if name != output_of(graph, kind)[0] or asked:
            return
        shares.append(share)
        stages = 1 + sum(later < earlier for earlier, later in pairwise(shares))
        if kind != "DAMVSRCompare" or stages == 3:  # after the viewer's copy and the profile
            asked.append(comfy.post("/interrupt"))

    run = comfy.run(graph, cancel)
    assert (run.outcome, run.stopped_at, run.files) == ("interrupted", kind, [])
    assert str(source) not in [file.path for file in psutil.Process(comfy.pid).open_files()]
    assert comfy.run(small("upscale_video")).outcome == "success"


def test_a_download_is_cancelled_while_it_waits_to_retry(comfy, hub):
    hub.reset()
    hub.failures, hub.failure_headers = [429], {"Retry-After": "240"}
    with ThreadPoolExecutor() as executor:
        pending = executor.submit(comfy.run, {"1": node("DAMVSRDownload", names="vgg16")})
        while "retrying in 240 s" not in (comfy.base / "log.txt").read_text():
            assert not wait([pending], timeout=0.1).done, pending.result()
        comfy.post("/interrupt")
        assert pending.result(timeout=60).outcome == "interrupted"
    assert not hub.served
