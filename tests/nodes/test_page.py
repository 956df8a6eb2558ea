"""What the page shows before, during and after a run, in a real browser."""

import re
import shutil

import numpy as np
import pytest
import tiny
import torch
from browser import open_graph, open_template, panel, prompt_of, run, set_widgets
from comfyui import chain, node, output_of, small
from footage import Audio, as_bytes, make, play, scene
from PIL import Image
from playwright.sync_api import expect

CLIP = scene(36, 36, 64)
LOSSLESS = {"format": "mkv", "codec": "ffv1"}
MARKUP = "<img src=x onerror=window.injected=1>"
COLOUR = """async (video, [seconds, x, y]) => {
    video.currentTime = seconds
    await new Promise(done => video.addEventListener('seeked', done, {once: true}))
    const context = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext('2d')
    context.drawImage(video, 0, 0)
    return [...context.getImageData(x, y, 1, 1).data].slice(0, 3)
}"""
RED, BLUE = (255, 0, 0), (0, 0, 255)
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module", autouse=True)
def inputs(comfy):
    folder = comfy.base / "input"
    make(folder / "page.mp4", CLIP, sounds=[Audio(seconds=1.44)])
    make(folder / "two_shots.mp4", torch.cat([CLIP[:10], 0.6 * scene(10, 36, 64, seed=7)]))
    return folder


@pytest.fixture(autouse=True)
def screenshot(page, tmp_path):
    yield
    page.screenshot(path=tmp_path / "page.png")


def load(file="page.mp4", **inputs):
    return node("DAMVSRLoadVideo", file=file, **inputs)


def save(**inputs):
    return node("DAMVSRSaveVideo", **inputs)


def editing(file="page.mp4", anchors="", scale=1, mask=None, **reference):
    return {
        "1": load(file),
        "2": node("DAMVSRKeyframes", video=["1", 0], scale=scale, anchors=anchors),
        "3": node("DAMVSRISRReference", keyframes=["2", 0], **reference),
        "4": node("DAMVSRPropagate", references=["3", 0], base="bicubic", **(mask or {})),
        "5": save(video=["4", 0]),
    }


def picture(folder, name, pixels):
    Image.fromarray(np.uint8(pixels)).save(folder / name)
    return node("LoadImage", image=name)


def painted(index, colour):
    pixels = as_bytes(CLIP)[index].copy()
    pixels[10:26, 24:40] = colour
    return pixels


def playing(shown, width):
    """The panel's video, once it has a picture that wide."""
    expect(video := shown.locator("video")).to_have_js_property("videoWidth", width)
    return video


def colour_at(video, frame, x=32, y=18):
    return np.array(video.evaluate(COLOUR, [(frame + 0.5) / 25, x, y]))


def widget(page, id, name, expression):
    found = f"app.graph.getNodeById('{id}').widgets.find(widget => widget.name == '{name}')"
    return page.evaluate(f"() => {{ const widget = {found}; return {expression} }}")


def test_missing_models_are_listed_together_and_fetched_by_one_button(page, comfy, hub, tmp_path):
    ours = comfy.base / "models" / "damvsr"
    graph = small("restore_real_world", DAMVSRModelLoader={"any_base": True})  # so not cached
    shutil.move(ours, tmp_path / "aside")
    ours.mkdir()
    try:
        assert "lacks 4 models, 9.0 to 13.3 GB in all" in comfy.run(graph).error
        open_template(page, "restore_real_world")
        set_widgets(page, graph)
        loader = panel(page, output_of(graph, "DAMVSRModelLoader")[0])
        rows = page.locator("dialog tr")
        loader.get_by_text("Get models (9.0 to 13.3 GB)").click()
        page.locator("dialog").get_by_text("Close").click()
        expect(rows).to_have_count(0)
        assert run(page) == "error"  # which opens the list too
        expect(rows).to_have_count(5)
        expect(rows.filter(has_text="Real-ESRGAN")).to_contain_text("67 MB")
        expect(rows.last).to_contain_text("9.0 to 13.3 GB")
        page.screenshot(path=tmp_path / "missing.png")
        with page.expect_request(lambda x: "DAMVSRDownload" in (x.post_data or "")) as queued:
            assert run(page, page.get_by_text("Accept the licences and download")) == "success"
        # Newer frontends throw before they send a prompt that has no workflow object.
        assert "workflow" in queued.value.post_data_json["extra_data"]["extra_pnginfo"]
        expect(page.get_by_text("Get models (")).to_have_count(0)
        expect(rows).to_have_count(0)
        assert run(page) == "success"
    finally:
        shutil.rmtree(ours, ignore_errors=True)
        shutil.move(tmp_path / "aside", ours)
    page.evaluate(
        "app.graph.add(Object.assign(LiteGraph.createNode('EAVSRModelLoader'), {id: 99}))"
    )
    value, offered = widget(page, 99, "model_name", "[widget.value, widget.options.values]")
    assert {value, "default"} <= set(offered)


def test_the_realesr_general_template_offers_its_download(page, comfy, tmp_path):
    weights = comfy.base / "models" / "damvsr" / tiny.REALESR_GENERAL
    shutil.move(weights, tmp_path / "weights")
    try:
        graph = open_template(page, "upscale_realesr_general")
        loader = output_of(graph, "EAVSRModelLoader")
        upscaler_inputs = graph[output_of(graph, "EAVSRUpscale")[0]]["inputs"]
        assert upscaler_inputs["model"] == loader and upscaler_inputs["steadiness"] > 0
        panel(page, loader[0]).get_by_text("Get models (5 MB)").click()
        dialog = page.locator("dialog.damvsr-models")
        expect(dialog).to_contain_text(re.compile("Real-ESRGAN general x4 v3.*BSD-3-Clause"))
        dialog.get_by_text("Close").click()
    finally:
        shutil.move(tmp_path / "weights", weights)


def test_the_download_switch_shows_both_labels_in_full_under_nodes_2(page):
    set_nodes_2 = "isOn => app.extensionManager.setting.set('Comfy.VueNodes.Enabled', isOn)"
    is_truncated = "label => label.scrollWidth > label.clientWidth"
    page.evaluate(set_nodes_2, True)
    try:
        loader_id, _ = output_of(open_template(page, "upscale_realesr_general"), "EAVSRModelLoader")
        for option in ("label_on", "label_off"):
            text = page.evaluate(
                "option => LiteGraph.registered_node_types.EAVSRModelLoader"
                ".nodeData.input.optional.download[1][option]",
                option,
            )
            label = page.locator(f"[data-node-id='{loader_id}']").get_by_text(text, exact=True)
            assert not label.evaluate(is_truncated)
    finally:
        page.evaluate(set_nodes_2, False)


def test_the_plan_is_shown_without_rendering_and_is_in_the_history(page, comfy, inputs):
    graph = editing(scale=2, images=["6", 0], frames="26")
    open_graph(page, graph | {"6": picture(inputs, "26.png", painted(26, RED))})
    before = set((comfy.base / "output").rglob("*"))
    assert run(page, panel(page, "2").get_by_text("Show plan")) == "success"
    expect(panel(page, "1")).to_contain_text("64x36, 36 frames at 25 fps, 1.44 s")
    expect(panel(page, "1")).to_contain_text(re.compile("progressive.*with audio.*1 shot"))
    plan = panel(page, "2")
    expect(plan).to_contain_text("4 keyframes: 0, 13, 24, 35")
    expect(plan).to_contain_text(re.compile("3 clips in 1 shot, to 128x72.*PFLOP"))
    lines = plan.locator("p").all_text_contents()
    assert run(page, panel(page, "3").get_by_text("Show keyframes")) == "success"
    moved = "Frame 26 was not a keyframe, so the keyframes have moved to 0, 13, 26, 35."
    expect(panel(page, "3")).to_contain_text(moved)
    assert set((comfy.base / "output").rglob("*")) == before

    assert comfy.run(prompt_of(page)).outcome == "success"  # the plan's nodes are cached by now
    (job,) = comfy.get("/history?max_items=1").json().values()
    assert (job["outputs"]["2"]["summary"], job["outputs"]["3"]["notices"]) == (lines, [moved])


def test_upscaled_keyframes_are_shown_and_one_can_be_repainted(page, comfy, inputs):
    upscaler = {"6": node("UpscaleModelLoader", model_name="RealESRGAN_x4plus.safetensors")}
    open_graph(page, editing(scale=4, upscale_model=["6", 0]) | upscaler)
    shown = panel(page, "3")
    assert run(page, shown.get_by_text("Show keyframes")) == "success"
    expect(shown.locator("a")).to_have_text(["0", "13", "24", "35"])
    with page.expect_download() as download:
        shown.locator("a").nth(1).click()
    pixels = np.array(Image.open(download.value.path()))
    assert pixels.shape == (144, 256, 3)

    pixels[:20, :20] = RED
    graph = editing(scale=4, upscale_model=["6", 0], images=["7", 0], frames="13") | upscaler
    graph |= {"7": picture(inputs, "13.png", pixels), "5": save(video=["4", 0], **LOSSLESS)}
    graph["8"] = node(
        "DAMVSRKeyframeImages", keyframes=["2", 0], upscale_model=["6", 0], frames="13"
    )
    graph["9"] = node("PreviewImage", images=["8", 0])
    taken, result = sorted(comfy.run(graph).files, key=lambda path: path.suffix != ".png")
    assert np.abs(np.int16(Image.open(taken)) - pixels)[20:].max() <= 1
    assert np.abs(np.int16(play(result).frames[13]) - pixels).mean() < 3


def test_what_will_not_work_is_refused_before_any_rendering(page, comfy):
    graph = small("restore_synthetic", DAMVSRClipConcatenator={"mask": ["100", 0]})
    graph["100"] = node("SolidMask", value=1, width=40, height=40)
    clips = set(comfy.base.rglob("*.clip"))
    graph[output_of(graph, "DAMVSRBidirectionalSampler")[0]]["inputs"]["seed"] = 18
    open_graph(page, graph)
    assert run(page) == "error"
    joiner = panel(page, output_of(graph, "DAMVSRClipConcatenator")[0])
    expect(joiner).to_contain_text("The mask is 40x40, another shape than the video's 32x18")
    assert set(comfy.base.rglob("*.clip")) == clips

    saver = output_of(graph, "DAMVSRSaveVideo")[0]
    set_widgets(page, {saver: {"inputs": {"format": "mov", "codec": "prores"}}})
    set_widgets(page, {saver: {"inputs": {"format": "webm"}}})
    assert widget(page, saver, "codec", "[widget.value, widget.options.values]") == [
        "auto",
        ["auto", "av1", "vp9"],
    ]
    refused = comfy.run(small("upscale_video", DAMVSRSaveVideo={"codec": "prores"}))
    assert refused.outcome == "rejected" and "For mp4 the codec must be one of" in refused.error

    sampler = output_of(graph, "DAMVSRBidirectionalSampler")[0]
    set_widgets(page, {sampler: {"inputs": {"guidance": 0.1}}})
    assert widget(page, sampler, "guidance", "[widget.label, widget.value]") == ["cfg", 1]
    assert widget(page, sampler, "strength", "widget.label") == "denoise"


def test_the_source_shows_through_a_transparent_layer(page, inputs):
    layer = np.zeros((36, 64, 4))
    layer[10:26, 24:40] = *RED, 255
    open_graph(
        page, editing(anchors="5", images=["6", 0]) | {"6": picture(inputs, "layer.png", layer)}
    )
    assert run(page) == "success"
    video = playing(panel(page, "5"), 64)
    assert np.abs(colour_at(video, 5) - RED).max() < 40
    assert np.abs(colour_at(video, 5, 6, 18) - as_bytes(CLIP)[5, 18, 6]).max() < 40


def test_layers_of_one_ink_keep_their_own_shapes_and_paint_over_a_hole_is_kept(comfy, inputs):
    layers = np.zeros((2, 36, 64, 4))
    layers[0, 10:26, 4:20, 3] = layers[1, 10:26, 44:60, 3] = 255
    graph = editing(anchors="5, 30", images=["8", 0]) | {
        "5": save(video=["4", 0], **LOSSLESS),
        "6": picture(inputs, "left.png", layers[0]),
        "7": picture(inputs, "right.png", layers[1]),
        "8": node("ImageBatch", image1=["6", 0], image2=["7", 0]),
    }
    frames = play(*comfy.run(graph).files).frames
    assert max(frames[5][18, 12].max(), frames[30][18, 52].max()) < 10 < frames[30][18, 12].max()

    erased = np.dstack([as_bytes(CLIP)[5], np.full((36, 64), 255)])
    erased[16:20, 30:34, 3] = 0
    place = {"x": 30, "y": 16, "resize_source": False}
    graph |= editing(anchors="5", images=["8", 0]) | {
        "5": graph["5"],
        "6": picture(inputs, "erased.png", erased),
        "7": node("EmptyImage", width=4, height=4, batch_size=1, color=0xFF0000),
        "8": node("ImageCompositeMasked", destination=["6", 0], source=["7", 0], **place),
    }
    assert np.abs(np.int16(play(*comfy.run(graph).files).frames[5][18, 32]) - RED).max() < 10


def test_a_workflow_without_our_nodes_is_not_serialised_for_us(page):
    page.evaluate(
        "() => { window.made = 0; window.plain = app.graphToPrompt;"
        "app.graphToPrompt = function () { made++; return plain.apply(this, arguments) } }"
    )
    check = "async () => (await import('/extensions/ComfyUI-damvsr/js/models.js')).checkModels()"
    counts = []
    for graph in (
        {"1": node("EmptyImage", width=8, height=8, batch_size=1, color=0)},
        {"1": load()},
    ):
        open_graph(page, graph)
        page.evaluate("made = 0")
        page.evaluate(check)
        counts.append(page.evaluate("made"))
    page.evaluate("app.graphToPrompt = plain; 0")
    assert counts[0] == 0 < counts[1]


def test_pictures_go_to_their_anchors_as_typed_and_a_stranger_is_named(page, inputs):
    graph = editing(anchors="30, 10", images=["8", 0]) | {
        "6": picture(inputs, "30.png", painted(30, RED)),
        "7": picture(inputs, "10.png", painted(10, BLUE)),
        "8": node("ImageBatch", image1=["6", 0], image2=["7", 0]),
    }
    open_graph(page, graph)
    assert run(page) == "success"
    video = playing(panel(page, "5"), 64)
    assert np.abs([colour_at(video, 30) - RED, colour_at(video, 10) - BLUE]).max() < 40
    expect(panel(page, "3")).to_contain_text("Your images are frames 30, 10")
    expect(panel(page, "3")).not_to_contain_text("resemble")

    set_widgets(page, {"7": {"inputs": {"image": "damvsr_example_45.png"}}})
    assert run(page, panel(page, "3").get_by_text("Show keyframes")) == "success"
    expect(panel(page, "3")).to_contain_text("The picture for frame 10 does not resemble")


def test_a_shot_with_no_anchor_is_named_and_can_be_given_one(page):
    graph = editing("two_shots.mp4", anchors="5", images=["7", 0])
    graph["6"] = node("DAMVSRKeyframeImages", keyframes=["2", 0])
    open_graph(page, graph | {"7": node("ImageInvert", image=["6", 0])})
    assert run(page) == "success"
    expect(panel(page, "4")).to_contain_text("Frames 10 to 19 stay as they are")
    set_widgets(page, {"2": {"inputs": {"anchors": "5, shots"}}})
    assert run(page) == "success"
    expect(panel(page, "3").locator("a")).to_have_text(["5", "15"])
    expect(panel(page, "4")).not_to_contain_text("stay as they are")


def test_accelerated_follows_a_repainted_last_keyframe(comfy):
    last_frames = []
    for colour in (0, 0xFFFFFF):
        graph = small(
            "restore_real_world",
            DAMVSRBidirectionalSampler={"preset": "accelerated"},
            DAMVSRISRReference={"images": ["100", 0], "frames": "15"},
        )
        graph["100"] = node("EmptyImage", width=64, height=36, batch_size=1, color=colour)
        last_frames.append(play(*comfy.run(graph).files).frames[-1])
    assert not np.array_equal(*last_frames)


@pytest.mark.parametrize("output", [0, 1], ids=["IMAGE", "MASK"])
def test_a_black_and_white_picture_serves_as_a_mask(page, inputs, output):
    mask = np.zeros((36, 64))
    mask[:, 32:] = 255
    graph = editing(anchors="5", images=["6", 0], mask={"mask": ["7", output]})
    graph["6"] = node("EmptyImage", width=64, height=36, batch_size=1, color=0xFF0000)
    open_graph(page, graph | {"7": picture(inputs, "mask.png", mask)})
    assert run(page) == "success"
    video = playing(panel(page, "5"), 64)
    assert np.abs(colour_at(video, 5, 50) - RED).max() < 40
    assert np.abs(colour_at(video, 5, 6) - as_bytes(CLIP)[5, 18, 6]).max() < 40


def test_progress_notices_and_an_estimate_are_shown_and_a_short_job_resumes(page, comfy, inputs):
    make(inputs / "trial.mp4", scene(150, 36, 64).repeat(3, 1, 1, 1))
    graph = chain(load("trial.mp4", duration=9), node("EAVSRUpscale", scale=2), save())
    open_graph(page, graph)
    asked = []

    def cancel(name, share):
        if name == "3" and share > 0.25 and not asked:
            asked.append(comfy.post("/interrupt"))

    assert comfy.run(prompt_of(page), cancel).outcome == "interrupted"
    page.evaluate(
        """() => {
            window.shown = []
            const keep = changes => changes.forEach(change => change.addedNodes.forEach(
                added => change.target.className == 'damvsr-progress' && shown.push(added.data)))
            new MutationObserver(keep).observe(document.body, {childList: true, subtree: true})
        }"""
    )
    set_widgets(page, {"3": {"inputs": {"filename_prefix": "trial"}}})
    page.evaluate(  # its panel is made now, so that it is on the page from the first report
        "async () => (await import('/extensions/ComfyUI-damvsr/js/panel.js'))"
        ".panelOf(app.graph.getNodeById(3)) && 0"
    )
    expect(saver := panel(page, "3")).to_be_attached()
    assert run(page) == "success"
    line = re.compile(r"Rendering: \d+ of 225 frames, .*(frames/s|per frame), .* left")
    assert any(map(line.fullmatch, page.evaluate("shown")))
    expect(saver).to_contain_text(re.compile(r"Resuming at frame [1-9]\d+ of 225"))
    expect(saver).to_contain_text(re.compile(r"all 18 s of the source would take about \d"))


def test_every_save_and_every_source_shows_itself(page, comfy, inputs, tmp_path):
    make(avi := tmp_path / f"{MARKUP}.avi", scene(5, 48, 80), "mpeg4")
    open_graph(page, chain(load(), save()))
    with page.expect_file_chooser() as picker:
        panel(page, "1").get_by_text("Upload").click()
    assert {".avi", ".mkv", ".mov"} <= set(picker.value.element.get_attribute("accept").split(","))
    picker.value.set_files(avi)
    playing(panel(page, "1"), 80)

    for number, (format, codec) in enumerate(
        [("mp4", "auto"), ("png", "auto"), ("gif", "auto"), ("webp", "auto"), ("mov", "prores"),
         ("mkv", "ffv1"), ("mp4", "hevc")]
    ):  # fmt: skip
        settings = {"format": format, "codec": codec, "filename_prefix": f"{MARKUP}{number}"}
        set_widgets(
            page, {"1": {"inputs": {"crop": f"0:0:{2 * number}:0"}}, "2": {"inputs": settings}}
        )
        assert run(page) == "success"
        playing(saver := panel(page, "2"), width := 80 - 2 * number)
        expect(saver).to_contain_text(re.compile(rf"{MARKUP}{number}_00001_\S*, [\d.]+k?B"))
        expect(saver).to_contain_text(f"{width}x48, 5 frames at 25 fps, 0.2 s")
    assert not page.evaluate("window.injected")

    set_widgets(page, {"1": {"inputs": {"file": f"{MARKUP}1_00001_ [output]"}}})
    playing(panel(page, "1"), 78)


def test_the_upscalers_preview_has_the_results_size(page):
    open_graph(page, chain(load("damvsr_example.mp4", duration=0.04), node("EAVSRUpscale"), save()))
    panel(page, "1")
    assert run(page) == "success"
    expect(panel(page, "2")).to_contain_text("1280x720, 1 frame")
    # ComfyUI captions a preview with the size of its picture.
    page.wait_for_function("app.graph.getNodeById(2).imgs?.[0].naturalWidth == 1280")


def test_compare_is_a_viewer(page, inputs):
    ramp = torch.linspace(0.2, 0.9, 8)[:, None, None, None]
    for name, colour, side in (("red", RED, 1), ("blue", BLUE, 2)):
        make(
            inputs / f"{name}.mp4",
            (ramp * torch.tensor(colour) / 255).repeat(1, 36 * side, 64 * side, 1),
        )
    graph = {"1": load("red.mp4"), "2": load("blue.mp4")}
    graph["1"]["_meta"] = {"title": MARKUP}
    open_graph(page, graph | {"3": node("DAMVSRCompare", first=["1", 0], second=["2", 0])})
    assert run(page) == "success"
    viewer = panel(page, "3")
    expect(viewer).to_contain_text(f"First: {MARKUP}, 64x36")
    expect(viewer).to_contain_text(re.compile(r"Stray: [\d.]+ at frame \d+How far the worst patch"))
    expect(viewer).to_contain_text("frame 0")
    canvas = viewer.locator("canvas")

    def middle_row():
        row = "c => [...c.getContext('2d').getImageData(0, c.height / 2, c.width, 1).data]"
        return np.reshape(canvas.evaluate(row), (-1, 4))

    def red_share():
        row = middle_row()
        return (row[:, 0] > row[:, 2]).sum() / (row[:, 3] > 0).sum()

    canvas.hover()
    assert red_share() == pytest.approx(0.5, abs=0.05)
    box = canvas.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()
    assert red_share() > 0.65 and page.evaluate("outcomes") == ["success"]

    for frame in (1, 2, 3):
        viewer.get_by_text("\u203a", exact=True).click()
        expect(viewer.locator(".damvsr-counter")).to_have_text(f"frame {frame}")
    assert middle_row().max(0)[[0, 2]] == pytest.approx([128, 128], abs=16)
    viewer.get_by_text("100%").click()
    assert (middle_row()[:, 3] > 0).sum() == 128
    viewer.get_by_text("Play").click()
    expect(viewer.locator(".damvsr-counter")).not_to_have_text("frame 3")
    viewer.get_by_text("Pause").click()
    assert not page.evaluate("window.injected")


@pytest.mark.parametrize(("format", "prefix"), [("png", ""), ("webp", "takes/")])
def test_any_prefix_saves_again_and_pictures_carry_their_workflow(page, comfy, format, prefix):
    open_graph(page, chain(load(), save(format=format, filename_prefix=prefix)))
    for number in (1, 2):
        set_widgets(page, {"1": {"inputs": {"duration": 0.04 * number}}})
        assert run(page) == "success"
        expect(panel(page, "2")).to_contain_text(name := f"{prefix}damvsr_0000{number}_")
        path = comfy.base / "output" / (f"{name}/00000.png" if format == "png" else f"{name}.webp")
        with Image.open(path) as image:
            assert image.convert("RGB").size == (64, 36)
        saved = prompt_of(page)
        page.evaluate("app.graph.clear()")
        page.locator("#comfy-file-input").set_input_files(path)
        page.wait_for_function("app.graph.nodes.length == 2")
        assert prompt_of(page) == saved
