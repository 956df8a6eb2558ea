import math
import re

import pytest
from comfyui import node
from footage import as_bytes, scene
from PIL import Image


@pytest.fixture(scope="module", autouse=True)
def inputs(comfy):
    truth = as_bytes(scene(4) * 0.9)
    for name, clip in (("truth", truth), ("brighter", truth + 5), ("short", truth[:2])):
        (folder := comfy.base / "input" / f"scored_{name}").mkdir(exist_ok=True)
        for number, frame in enumerate(clip):
            Image.fromarray(frame).save(folder / f"{number}.png")


def score(comfy, second, scores):
    settings = {"layout": "wipe", "position": 0.5, "row": 0.5, "scores": scores}
    run = comfy.run(
        {
            "a": node("DAMVSRLoadVideo", file="scored_truth"),
            "b": node("DAMVSRLoadVideo", file=f"scored_{second}"),
            "c": node("DAMVSRCompare", first=["a", 0], second=["b", 0], **settings),
            "text": node("PreviewAny", source=["c", 2]),
        }
    )
    if run.outcome != "success":
        return run.error
    (latest,) = comfy.get("/history?max_items=1").json().values()
    return latest["outputs"]["text"]["text"][0]


def test_the_second_is_scored_against_the_first(comfy):
    text = score(comfy, "brighter", "second against first")
    assert f"PSNR: {20 * math.log10(255 / 5):.2f}" in text
    assert re.search(r"DOVER is skipped: its weights.*models.metrics", text)


def test_each_is_scored_alone(comfy):
    text = score(comfy, "short", "each alone")
    assert text.count("E_warp: ") == 2 and "PSNR" not in text


def test_a_truth_of_another_length_is_refused(comfy):
    assert "the truth has 4 frames" in score(comfy, "short", "second against first")


def test_the_second_is_set_against_the_first_as_its_source(comfy):
    assert "Stray: 5.0000 at frame" in score(comfy, "brighter", "second made from first")
