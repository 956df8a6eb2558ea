"""The templates and saved workflows, in a real browser."""

import json
from itertools import combinations

import pytest
from browser import open_template, prompt_of, run, set_widgets
from comfyui import TEMPLATES, small, template
from released import DATA

PLAYS = """name => [...document.querySelectorAll('video')].some(
    video => video.currentSrc.includes(`filename=${name}`) && video.videoWidth >= 64)"""
BOXES = """() => {
    app.canvas.draw(true, true)
    return app.graph.nodes.map(node => [node.title, ...node.getBounding()])
}"""


def overlapping(page):
    return [
        (first, second)
        for (first, *a), (second, *b) in combinations(page.evaluate(BOXES), 2)
        if all(a[n] < b[n] + b[n + 2] and b[n] < a[n] + a[n + 2] for n in (0, 1))
    ]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_opens_readably_as_its_api_form_and_runs_to_a_playing_video(
    page, name, tmp_path
):
    assert open_template(page, name) == template(name)
    assert not overlapping(page) and not page.evaluate("app.canvas.low_quality")
    if name not in ("restore_supir", "upscale_seedvr2"):  # ComfyUI knows them only at full size
        set_widgets(page, small(name, DAMVSRSaveVideo={"filename_prefix": name}))
        assert run(page) == "success"
        page.wait_for_function(PLAYS, arg=name, polling=500)
    page.screenshot(path=tmp_path / f"{name}.png")


def test_a_workflow_that_0_3_0_saved_opens_with_every_value_in_its_place(page, comfy):
    saved = json.loads((DATA / "upscale_video.json").read_text("utf-8"))
    prompt = json.loads((DATA / "upscale_video_api.json").read_text("utf-8"))
    page.evaluate("graph => app.loadGraphData(graph)", saved)
    opened = prompt_of(page)
    for id, node in prompt.items():
        assert opened[id]["inputs"] == template()[id]["inputs"] | node["inputs"]
    assert opened["1"]["inputs"]["crop"] == ""
    prompt["1"]["inputs"]["duration"] = 0.1
    assert comfy.run(prompt).outcome == "success"
