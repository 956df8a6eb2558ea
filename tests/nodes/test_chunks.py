"""Chunk Start and Chunk End in a real ComfyUI."""

import shutil
from itertools import count

import numpy as np
import pytest
import tiny
import torch
import websocket
from chunked import LOSSLESS, probed, record, recorded, through, trap, upscaling, whole
from comfyui import node, output_of, small
from footage import Audio, make, play, scene
from PIL import Image

SHORT, LONG = {"file": "short.mp4"}, {"file": "long.mp4"}
MODEL = "RealESRGAN_x4plus.safetensors"
fresh = count()


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    base = tmp_path_factory.mktemp("chunks")
    (base / "input").mkdir()
    tiny.save_upscaler(base / "models" / "upscale_models" / MODEL)
    shots = torch.cat([scene(19, 18, 32), scene(11, 18, 32, seed=3)])
    make(base / "input" / "short.mp4", shots, sounds=[Audio(seconds=1.2, click=0.3)])
    make(base / "input" / "long.mp4", scene(160, 18, 32), sounds=[Audio(seconds=6.4, click=6)])
    with probed(base) as server:
        yield server


@pytest.fixture(autouse=True)
def afresh(host):
    recorded(host.base)
    shutil.rmtree(host.base / "output" / "video", ignore_errors=True)


def uncached(graph):
    """ComfyUI then runs it again, though it is the same job."""
    graph["load"]["inputs"]["folder_fps"] = 1 + next(fresh) / 100
    return graph


def saved(host, graph):
    run = host.run(uncached(graph) if "load" in graph else graph)
    assert run.outcome == "success", run.error
    return play(next(path for path in run.files if path.suffix != ".png"), "rgb48le")


def copy(host, source=SHORT):
    return np.int32(saved(host, through(**source)).frames)


@pytest.mark.parametrize("source", [SHORT, LONG], ids=["short", "long"])
def test_an_upscaler_gives_the_whole_batchs_frames_with_the_sources_timing_and_audio(host, source):
    graph = upscaling(MODEL, **source, frames=9, overlap=2, lengths="4n+1")
    played, original = saved(host, graph), play(host.base / "input" / source["file"])
    assert played.video["size"] == (128, 72)
    assert played.sounds[0]["clicks"] == pytest.approx(original.sounds[0]["clicks"], abs=0.003)
    assert played.times == pytest.approx(original.times, abs=1e-3)
    assert np.array_equal(played.frames, saved(host, whole(graph)).frames)


def test_chunks_stop_at_cuts_and_are_padded_unseen_by_one_node_with_its_hidden_inputs(host):
    played = saved(host, through(record(), **SHORT, frames=12, overlap=2, lengths="4n+1"))
    calls = recorded(host.base)
    assert [(call["first"], call["count"]) for call in calls] == [
        *[(0, 9), (5, 9), (11, 9)],
        *[(19, 9), (23, 9)],
    ]
    assert [(call["calls"], call["kind"]) for call in calls] == [
        (n + 1, "Record") for n in range(5)
    ]
    assert np.array_equal(played.frames, copy(host))


@pytest.mark.parametrize("place", range(3), ids=["its input", "between nodes", "its result"])
def test_nothing_of_a_chunk_is_held_when_the_next_runs(host, place):
    body = [node("ImageInvert"), node("InvertByExpanding")]
    saved(host, through(*body[:place], record(), *body[place:], **LONG, overlap=2))
    assert {call["holds_earlier"] for call in recorded(host.base)} == {False}


def rebatched():
    graph = through(node("RebatchImages", batch_size=3), node("ImageInvert"), **SHORT)
    graph["1"]["inputs"]["images"] = graph["1"]["inputs"].pop("image")
    return graph


def switched():
    graph = through(node("ImageInvert"), node("Fail"), node("ComfySwitchNode"), **SHORT)
    graph["3"]["inputs"] = {"switch": ["yes", 0], "on_true": ["1", 0], "on_false": ["2", 0]}
    return graph | {"yes": node("PrimitiveBoolean", value=True)}


def linked_settings():
    graph = through(node("ImageInvert"), **SHORT, frames=["seven", 0])
    return graph | {"seven": node("PrimitiveInt", value=7)}


INVERTING = {
    "lists": rebatched(),
    "lazy inputs": switched(),
    "linked settings": linked_settings(),
    "async": through(node("InvertLater"), **SHORT),
    "expanding": through(node("InvertByExpanding"), **SHORT),
}


@pytest.mark.parametrize("kind", INVERTING)
def test_a_body_may_hold(host, kind):
    inverted = np.int32(saved(host, INVERTING[kind]).frames)
    assert np.abs(inverted + copy(host) - 65535).max() <= 1


def test_pairs_can_follow_each_other_and_hold_this_packs_own_nodes(host):
    graph = through(node("ImageInvert"), **LONG) | {
        "again": node("DAMVSRChunkStart", video=["end", 0], frames=5, overlap=1),
        "double": node("EAVSRUpscale", video=["again", 0], scale=2, bundled_model="faithful"),
        "last": node("DAMVSRChunkEnd", images=["double", 0]),
        "save": node("DAMVSRSaveVideo", video=["last", 0], **LOSSLESS),
    }
    graph["load"]["inputs"]["duration"] = 2.4
    run = host.run(graph)
    played = play(*run.files, "rgb48le")
    halved = np.reshape(played.frames, (60, 18, 2, 32, 2, 3)).mean((2, 4))
    assert np.abs(halved + copy(host, LONG)[:60] - 65535).mean() < 0.02 * 65535
    assert [share for name, share in run.progress if name == "save"][-1] == 1


def test_the_result_can_be_a_mask(host):
    graph = through(node("ImageToMask", channel="red"), node("ThresholdMask", value=0.5), **SHORT)
    graph["2"]["inputs"]["mask"] = graph["2"]["inputs"].pop("image")
    graph |= {
        "plan": node("DAMVSRKeyframes", video=["load", 0], scale=1),
        "key": node("DAMVSRKeyframeStart", keyframes=["plan", 0]),
        "invert": node("ImageInvert", image=["key", 0]),
        "keyed": node("DAMVSRKeyframeEnd", images=["invert", 0]),
        "look": node("DAMVSRISRReference", keyframes=["plan", 0], upscale_model=["keyed", 0]),
        "carry": node("DAMVSRPropagate", references=["look", 0], base="bicubic", mask=["end", 0]),
        "save": node("DAMVSRSaveVideo", video=["carry", 0], **LOSSLESS),
    }
    source = copy(host)
    changed = (np.int32(saved(host, graph).frames) != source).any(-1)
    assert not changed[source[..., 0] < 32700].any()
    assert changed[source[..., 0] > 32800].mean() > 0.99


def test_keyframes_go_through_a_body_one_at_a_time_as_through_an_upscaler(host):
    graph = upscaling(MODEL, record(), **SHORT) | {
        "plan": node("DAMVSRKeyframes", video=["load", 0], scale=2),
        "0": node("DAMVSRKeyframeStart", keyframes=["plan", 0]),
        "end": node("DAMVSRKeyframeEnd", images=["2", 0]),
        "look": node("DAMVSRISRReference", keyframes=["plan", 0], upscale_model=["end", 0]),
        "carry": node("DAMVSRPropagate", references=["look", 0], base="bicubic"),
        "save": node("DAMVSRSaveVideo", video=["carry", 0], **LOSSLESS),
    }
    ours = np.int32(saved(host, graph).frames)
    seen = {(call["first"], call["count"]) for call in recorded(host.base)}
    assert seen == {(frame, 1) for frame in (0, 9, 18, 19, 29)}
    direct = {"look": node("DAMVSRISRReference", keyframes=["plan", 0], upscale_model=["model", 0])}
    assert np.abs(ours - saved(host, graph | direct).frames).mean() < 65535 / 255

    graph["0"]["inputs"]["which"] = "anchors"
    assert "Keyframe Start #0 has no anchors" in host.run(graph).error
    graph["plan"]["inputs"]["anchors"] = "5, 22"
    saved(host, graph)
    assert {call["first"] for call in recorded(host.base)} == {5, 22}


def test_progress_and_previews_show_on_the_bodys_nodes_and_the_model_loads_once(host):
    log = host.base / "log.txt"
    tiny.save_upscaler(host.base / "models" / "upscale_models" / "other.safetensors", 2)
    graph = upscaling("other.safetensors", **LONG) | {"look": node("PreviewImage", images=["1", 0])}
    before = log.read_text().count("Requested to load")
    run = host.run(graph)
    assert log.read_text().count("Requested to load") == before + 1
    assert run.progress.count(("1", 1)) >= 20 and "end" in run.previews
    shares = [share for name, share in run.progress if name == "save"]
    assert shares == sorted(shares) and shares[-1] == 1
    assert [Image.open(x).size for x in run.files if x.parent.name == "temp"] == [(64, 36)] * 8


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        ("fail", "Record", "Record #1 failed at frame {}: the trap."),
        ("crop", "DAMVSRChunkEnd", "Frame 0 came out as 32x18 and frame {} as 30x18"),
        ("drop", "DAMVSRChunkEnd", "at frame {} went in as 4 images and came out as 3"),
    ],
)
def test_an_error_points_at_the_node_that_failed(host, action, kind, message):
    with trap(host.base, 1, action):
        run = host.run(uncached(through(record(), **LONG, frames=4, lengths="fixed")))
    assert (run.outcome, run.stopped_at) == ("error", kind)
    assert message.format(recorded(host.base)[1]["first"]) in run.error


def refusals():
    def plain(**changes):
        return through(record(), **SHORT) | changes

    start = node("DAMVSRChunkStart", video=["load", 0], frames=4, overlap=0)
    blend = node(
        "ImageBlend", image1=["0", 0], image2=["b", 0], blend_factor=1, blend_mode="normal"
    )
    black = node("EmptyImage", width=8, height=8, batch_size=1, color=0)
    nested = {
        "a": node("CreateVideo", images=["0", 0], fps=25),
        "b": node("DAMVSRChunkStart", video=["a", 0], frames=4, overlap=0),
        "c": node("DAMVSRChunkEnd", images=["b", 0]),
        "1": node("GetVideoComponents", video=["c", 0]),
    }
    saver = node("SaveImage", images=["1", 0], filename_prefix="x")
    return [
        ("DAMVSRChunkEnd", "one Chunk Start (damvsr), not from none", plain(**{"1": black})),
        ("DAMVSRChunkEnd", "#0 and Chunk Start (damvsr) #b", plain(b=start, **{"1": blend})),
        ("DAMVSRChunkStart", "#b follows Chunk Start (damvsr) #0, and cannot be", plain(**nested)),
        ("SaveImage", "Save Image #a follows Chunk Start (damvsr) #0", plain(a=saver)),
        ("Paid", "Paid #2 is a paid service", through(record(), node("Paid"), **SHORT)),
    ]


@pytest.mark.parametrize(("kind", "message", "graph"), refusals(), ids=range(len(refusals())))
def test_what_cannot_work_is_refused_by_name_before_anything_runs(host, kind, message, graph):
    run = host.run(uncached(graph))
    assert (run.outcome, run.stopped_at) == ("error", kind) and message in run.error
    assert not run.progress and not recorded(host.base)


def is_resumed(host, graph):
    """The first chunk always runs, for the size."""
    with trap(host.base, 120, "fail"):
        assert "the trap" in host.run(uncached(graph)).error
    return recorded(host.base)[1]["first"] >= 48


def test_only_the_same_graph_and_files_resume(host):
    def graph(factor=0.5, *more):
        picture = {"image2": ["picture", 0], "blend_factor": factor, "blend_mode": "normal"}
        made = upscaling("changing.safetensors", node("ImageBlend", **picture), *more, **LONG)
        made["2"]["inputs"]["image1"] = made["2"]["inputs"].pop("image")
        made["last"] = node("Record", image=made["end"]["inputs"]["images"], first=["0", 1])
        made["end"]["inputs"]["images"] = ["last", 0]
        return made | {"picture": node("LoadImage", image="tint.png")}

    model = tiny.save_upscaler(host.base / "models" / "upscale_models" / "changing.safetensors", 1)
    Image.new("RGB", (32, 18), "red").save(host.base / "input" / "tint.png")
    assert not is_resumed(host, graph())
    renamed = graph()
    renamed["moved"] = renamed.pop("model") | {"_meta": {"title": "Mine"}}
    renamed["1"]["inputs"]["upscale_model"] = ["moved", 0]
    assert is_resumed(host, renamed)
    assert not is_resumed(host, graph(0.6))
    assert not is_resumed(host, graph(0.5, node("ImageInvert")))
    for _ in range(2):
        assert not is_resumed(host, graph(0.5, node("Unpredictable")))
    Image.new("RGB", (32, 18), "blue").save(host.base / "input" / "tint.png")
    assert not is_resumed(host, graph())
    assert is_resumed(host, graph())
    model.write_bytes(model.read_bytes()[:-4] + bytes(4))
    assert not is_resumed(host, graph())


def test_a_headless_client_gets_the_plan_and_notices(host):
    run = host.run(through(node("Unpredictable"), **SHORT, frames=12, overlap=6))
    (shown,) = (output for name, output in run.outputs.items() if name.startswith("end"))
    assert shown["summary"][0] == "3 chunks of up to 12 frames"
    assert shown["notices"] == [
        "Unpredictable #1 may differ in every run, so this job cannot resume.",
        "Chunks of 12 frames overlap by only 4.",
    ]


def test_cancel_reaches_a_node_of_the_body_and_the_next_run_works(host):
    def cancel(name, share):
        if (name, share) == ("1", 1) and next(passes) == 3:
            host.post("/interrupt")

    graph, passes = upscaling(MODEL, record(), **LONG), count(1)
    with trap(host.base, 16, "wait"):
        run = host.run(uncached(graph), cancel)
    assert (run.outcome, run.files) == ("interrupted", [])
    assert len(saved(host, graph).frames) == 160


def test_killed_and_queued_again_it_goes_on_to_the_same_frames(host, tmp_path):
    noise = node("ImageAddNoise", seed=["0", 1], strength=0.1)  # so that the fades matter
    graph = upscaling(MODEL, noise, record(), **LONG, frames=9, overlap=3)
    hung_up = pytest.raises((websocket.WebSocketException, ConnectionError, ValueError))
    for folder in ("input", "models"):
        shutil.copytree(host.base / folder, tmp_path / folder)
    with probed(tmp_path) as doomed, trap(tmp_path, 140, "die"), hung_up:
        doomed.run(graph)
    recorded(tmp_path)
    with probed(tmp_path) as restarted:
        resumed = saved(restarted, graph)
    assert recorded(tmp_path)[1]["first"] > 40
    assert np.array_equal(resumed.frames, saved(host, graph).frames)


def test_the_seedvr2_template_runs_on_a_narrow_seeded_network(host):
    graph = small("upscale_seedvr2", DAMVSRLoadVideo=SHORT, DAMVSRChunkStart={"frames": 13})
    run = host.run(graph)
    assert run.outcome == "success", run.error
    played, source = play(*run.files), play(host.base / "input" / "short.mp4")
    assert played.video["size"] == (64, 36) and played.sounds == source.sounds
    assert played.times == pytest.approx(source.times)
    assert run.progress.count((output_of(graph, "KSampler")[0], 1)) == 3
    assert np.std(played.frames) > 5
