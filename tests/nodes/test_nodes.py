import json
import time

import numpy as np
import pytest
import torch
from comfyui import SERVED, TEMPLATES, chain, node, template
from footage import EXAMPLE, ROOT, Audio, card, counters, make, play, scene
from PIL import Image

from damvsr import read_video, upscale
from damvsr.cli.main import main
from damvsr.eavsr_core.checkpoint import bundled_model


def load(file, **inputs):
    return node("DAMVSRLoadVideo", file=file, **inputs)


def double(**inputs):
    return node("EAVSRUpscale", scale=2, **inputs)


def save(**inputs):
    return node("DAMVSRSaveVideo", **inputs)


def core_save():
    return node("SaveVideo", filename_prefix="core", format="auto", codec="auto")


def trim():
    return node("Video Slice", start_time=0.2, duration=0.4, strict_duration=False)


def saved(comfy, graph):
    run = comfy.run(graph)
    assert run.outcome == "success", run.error
    return run.files


@pytest.fixture(scope="module", autouse=True)
def inputs(comfy):
    make(comfy.base / "input" / "card.mp4", card(25), sounds=[Audio(click=0.3)])
    make(
        comfy.base / "input" / "long.mp4", scene(1000, 16, 16), sounds=[Audio(seconds=40, click=39)]
    )


def test_every_node_has_help_tooltips_and_aliases_and_every_template_a_thumbnail(comfy):
    known = comfy.get("/object_info").json()
    ours = {name: each for name, each in known.items() if "damvsr" in each["python_module"]}
    assert set(ours) == {page.stem for page in (ROOT / "web" / "docs").glob("*.md")}
    for name, each in ours.items():
        page = comfy.get(f"/extensions/ComfyUI-damvsr/docs/{name}.md").text
        assert each["description"] and each["search_aliases"], name
        for key, (_, options) in (
            each["input"]["required"] | each["input"].get("optional", {})
        ).items():
            assert options.get("tooltip") and f"`{key}`" in page, (name, key)
    assert sorted(comfy.get("/workflow_templates").json()["ComfyUI-damvsr"]) == TEMPLATES
    for name in TEMPLATES:
        assert comfy.get(f"{SERVED}/{name}.json").json()["nodes"]
        assert comfy.get(f"{SERVED}/{name}.jpg").headers["Content-Type"] == "image/jpeg"


def test_the_template_upscales_the_example_with_its_audio(comfy):
    run = comfy.run(template())
    assert run.outcome == "success", run.error
    played, source = play(*run.files), play(EXAMPLE)
    assert (played.video["size"], len(played.frames)) == ((1280, 720), 60)
    assert played.times == pytest.approx(source.times)
    assert played.sounds == source.sounds
    assert played.sounds[0]["peak"] > 0.01
    assert json.loads(played.tags["prompt"])["2"]["class_type"] == "EAVSRUpscale"
    shares = [share for name, share in run.progress if name == "3"]
    assert shares == sorted(shares) and len(shares) > 10 and shares[-1] == 1
    assert set(run.previews) == {"2"}


def test_nodes_and_command_give_the_same_frames(comfy, tmp_path):
    (file,) = saved(
        comfy, chain(load("card.mp4"), double(), save(format="mkv", codec="ffv1", bit_depth="16"))
    )
    options = ["--codec", "ffv1", "--bit-depth", "16", "--device", "cpu"]
    assert (
        main(["upscale", str(comfy.base / "input" / "card.mp4"), str(tmp_path / "a.mkv"), *options])
        == 0
    )
    ours, theirs = (
        np.array(play(path, "rgb48le").frames, int) for path in (file, tmp_path / "a.mkv")
    )
    assert np.abs(ours - theirs).max() <= 1


@pytest.mark.parametrize(
    "steps",
    [
        lambda: [node("LoadVideo", file="card.mp4"), trim(), double()],
        lambda: [load("card.mp4"), trim(), double()],
        lambda: [load("card.mp4"), double(), trim()],
        lambda: [load("card.mp4", start=0.2, duration=0.4), double()],
    ],
    ids=["ComfyUI's loader", "before", "after", "our range"],
)
def test_trims_and_comfyuis_own_saver(comfy, steps):
    played = play(*saved(comfy, chain(*steps(), core_save())))
    assert (played.video["size"], counters(played.frames)) == (
        (128, 96),
        [i % 11 for i in range(5, 15)],
    )
    assert played.sounds[0]["clicks"] == pytest.approx([0.1], abs=0.003)


@pytest.mark.parametrize("as_images", [True, False])
def test_image_batches_and_videos_created_from_them(comfy, as_images):
    create = node("CreateVideo", fps=25, audio=["2", 1])
    middle = [double(), create] if as_images else [create, double()]
    played = play(
        *saved(comfy, chain(load("card.mp4"), node("GetVideoComponents"), *middle, save()))
    )
    assert (played.video["size"], counters(played.frames)) == (
        (128, 96),
        [i % 11 for i in range(25)],
    )
    assert played.sounds[0]["clicks"] == pytest.approx([0.3], abs=0.003)


def test_an_image_batch_keeps_its_alpha_and_count(comfy):
    graph = chain(
        node("JoinImageWithAlpha", image=["rgb", 0], alpha=["mask", 0]),
        double(),
        node("SaveImage", filename_prefix="rgba"),
    )
    graph["rgb"] = node("EmptyImage", width=9, height=7, batch_size=3, color=0x336699)
    graph["mask"] = node("SolidMask", value=0.25, width=9, height=7)
    pictures = np.array([Image.open(path) for path in saved(comfy, graph)], int)
    assert pictures.shape == (3, 14, 18, 4)
    assert np.abs(pictures - [0x33, 0x66, 0x99, 191]).max() <= 1


def test_frame_folders_in_and_out(comfy):
    (first,) = saved(
        comfy, chain(load("card.mp4", duration=0.2), save(format="png", filename_prefix="frames"))
    )
    played = play(
        *saved(comfy, chain(load(f"{first.parent.name} [output]", folder_fps=10), save()))
    )
    assert (counters(played.frames), played.video["rate"]) == (list(range(5)), 10)


def test_the_faithful_model_can_be_chosen(comfy):
    default, faithful = (
        play(*saved(comfy, chain(load("card.mp4"), double(**choice), save()))).frames
        for choice in ({}, {"bundled_model": "faithful"})
    )
    assert counters(default) == counters(faithful) and not np.array_equal(default, faithful)


def test_a_wired_model_is_used_and_a_wrong_one_named(comfy):
    (folder := comfy.base / "models" / "eavsr").mkdir(parents=True)
    torch.save(
        {"state_dict": {k: v * 0 for k, v in bundled_model(4).state_dict().items()}},
        folder / "idle.pth",
    )
    torch.save({"weight": torch.zeros(1)}, folder / "other.pth")

    def graph(name):
        return chain(load("card.mp4"), double(model=["m", 0]), save()) | {
            "m": node("EAVSRModelLoader", model_name=name)
        }

    idle, bundled = (
        play(*saved(comfy, g)).frames
        for g in (graph("idle.pth"), chain(load("card.mp4"), double(), save()))
    )
    assert counters(idle) == counters(bundled)
    assert not np.array_equal(idle, bundled)
    assert "is not a video model" in comfy.run(graph("other.pth")).error


def test_an_image_model_and_its_dials_give_the_librarys_frames(comfy, stand_ins):
    name = "RealESRGAN_x4plus.safetensors"
    dials = {"strength": 0.7, "steadiness": 0.9, "width": 80}
    source = read_video(stand_ins, crop="2:0:2:0")
    expected = upscale(source, model=comfy.base / "models" / "upscale_models" / name, **dials)
    for socket, loader in {
        "upscale_model": node("UpscaleModelLoader", model_name=name),
        "model": node("EAVSRModelLoader", model_name="realesrgan"),
    }.items():
        upscaler = double(**dials, **{socket: ["m", 0]})
        graph = chain(load("small.mp4", crop="2:0:2:0"), upscaler, save(format="mkv", codec="ffv1"))
        frames = play(*saved(comfy, graph | {"m": loader})).frames
        assert np.abs(np.array(frames) - 255 * expected.to_batch().numpy()).max() <= 2


def test_compare(comfy):
    graph = chain(load("card.mp4"), double())
    graph["c"] = node(
        "DAMVSRCompare",
        first=["1", 0],
        second=["2", 0],
        layout="side-by-side",
        position=0.5,
        row=0.5,
    )
    graph |= {
        "v": save(video=["c", 0]),
        "p": node("SaveImage", images=["c", 1], filename_prefix="profile"),
    }
    video, profile = sorted(saved(comfy, graph), key=lambda path: path.suffix)
    assert play(video).video["size"] == (256, 96)
    assert Image.open(profile).size == (256, 25)


def test_compare_shows_the_middle_of_frames_too_wide_for_a_browser(comfy):
    make(comfy.base / "input" / "wide.mp4", scene(1, 16, 1200))
    graph = chain(load("wide.mp4"), node("EAVSRUpscale", scale=8))
    run = comfy.run(graph | {"3": node("DAMVSRCompare", first=["1", 0], second=["2", 0])})
    (copy,) = run.outputs["3"]["comparison"]
    assert run.outputs["3"]["summary"] == ["Showing the middle 4096x128"]
    assert play(comfy.base / "temp" / "damvsr" / copy["filename"]).video["size"] == (8192, 128)


@pytest.mark.parametrize("saver", [save, core_save])
def test_a_long_job_can_be_cancelled_and_goes_on(comfy, saver):
    def cancel(name, share):
        if name == "3" and share > 0.6 and not asked:
            asked.append(comfy.post("/interrupt"))

    graph, asked = chain(load("long.mp4"), double(), saver()), []
    stopped = comfy.run(graph, cancel)
    assert (stopped.outcome, stopped.files) == ("interrupted", [])
    resumed = comfy.run(graph)
    assert min(share for name, share in resumed.progress if name == "3") >= 0.48
    assert set(resumed.previews) == {"2"}
    played = play(*resumed.files)
    assert len(played.frames) == 1000
    assert played.sounds[0]["clicks"] == pytest.approx([39], abs=0.003)


def test_a_replaced_file_is_read_again(comfy):
    for count in (3, 5):
        make(comfy.base / "input" / "changing.mp4", card(count))
        assert len(play(*saved(comfy, chain(load("changing.mp4"), save()))).frames) == count


def test_a_workflow_cannot_leave_comfyuis_folders(comfy):
    private = make(comfy.base / "private.mp4", card())
    (comfy.base / "input" / "link.mp4").symlink_to(private)
    for name in ("../private.mp4", str(private), "../private.mp4 [output]", "link.mp4"):
        linked = {"name": node("ComfySwitchNode", switch=True, on_true=name, on_false=name)}
        assert "outside ComfyUI" in comfy.run(chain(load(name), save())).error
        assert "outside ComfyUI" in comfy.run(chain(load(["name", 0]), save()) | linked).error
    for prefix in ("../escaped/a", str(comfy.base / "escaped" / "a")):
        assert (
            "outside ComfyUI"
            in comfy.run(chain(load("card.mp4"), save(filename_prefix=prefix))).error
        )
    assert not (comfy.base / "escaped").exists()


def test_a_date_in_the_name_is_filled_in(comfy):
    before = time.strftime("%Y-%m-%d/take_%y")
    graph = chain(load("card.mp4"), save(filename_prefix="%date:yyyy-MM-dd%/take_%date:yy%"))
    (path,) = saved(comfy, graph)
    name = f"{path.parent.name}/{path.name.removesuffix('_00001_.mp4')}"
    assert name in (before, time.strftime("%Y-%m-%d/take_%y"))
