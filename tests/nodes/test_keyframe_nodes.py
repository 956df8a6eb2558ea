import shutil

import numpy as np
import pytest
import tiny
from comfyui import TEMPLATES, output_of, small
from footage import make, play, scene

from damvsr.cli.main import main

pytestmark = pytest.mark.usefixtures("stand_ins")
LOSSLESS = {"format": "mkv", "codec": "ffv1"}


def saved(comfy, graph):
    run = comfy.run(graph)
    assert run.outcome == "success", run.error
    return play(next(path for path in run.files if path.suffix != ".png"))


@pytest.mark.parametrize("name", sorted({*TEMPLATES} - {"restore_supir", "upscale_seedvr2"}))
def test_each_template_keeps_the_sources_frames_timing_and_audio(comfy, stand_ins, name):
    played, source = saved(comfy, small(name)), play(stand_ins)
    is_fourfold = name in ("restyle_then_upscale", "upscale_any_model")
    assert played.video["size"] == ((128, 72) if is_fourfold else (64, 36))
    assert played.times == pytest.approx(source.times)
    assert played.sounds == source.sounds


def test_the_supir_template_is_valid_up_to_its_empty_stand_ins(comfy):
    run = comfy.run(small("restore_supir"))
    assert run.outcome == "error" and "header" in run.error.lower()


@pytest.mark.parametrize("preset", ["real-world", "synthetic", "accelerated"])
def test_nodes_and_command_give_the_same_frames(comfy, stand_ins, models, tmp_path, preset):
    ours = saved(comfy, small(f"restore_{preset.replace('-', '_')}", DAMVSRSaveVideo=LOSSLESS))
    options = f"--preset {preset} --steps 2 --codec ffv1 --models {models} --store {tmp_path}"
    options += " --device cpu"
    assert main(["restore", str(stand_ins), str(tmp_path / "out.mkv"), *options.split()]) == 0
    assert np.array_equal(ours.frames, play(tmp_path / "out.mkv").frames)


def through_images(*nodes):
    """The accelerated template, with its keyframes sent through image nodes and back."""
    graph = small("restore_accelerated", DAMVSRSaveVideo=LOSSLESS)
    plan = {"keyframes": output_of(graph, "DAMVSRKeyframes")}
    graph["100"] = {"class_type": "DAMVSRKeyframeImages", "inputs": plan}
    for number, (kind, inputs) in enumerate(nodes, 101):
        graph[str(number)] = {
            "class_type": kind,
            "inputs": {"image": [str(number - 1), 0], **inputs},
        }
    reference = graph[output_of(graph, "DAMVSRISRReference")[0]]
    reference["inputs"] = {**plan, "images": [str(100 + len(nodes)), 0]}
    return graph


def test_keyframes_through_comfyuis_upscale_node_match_those_drawn_on_demand(comfy):
    on_demand = small("restore_accelerated", DAMVSRSaveVideo=LOSSLESS)
    model = {"upscale_model": output_of(on_demand, "UpscaleModelLoader")}
    batch = saved(comfy, through_images(("ImageUpscaleWithModel", model)))
    assert np.abs(np.int16(batch.frames) - saved(comfy, on_demand).frames).max() <= 1


def test_a_mask_from_comfyuis_nodes_confines_the_edit(comfy, stand_ins):
    settings = {"DAMVSRSaveVideo": LOSSLESS, "DAMVSRKeyframes": {"scale": 1}}
    graph = small("propagate_edit", DAMVSRPropagate={"mask": ["100", 0]}, **settings)
    results = []
    for value in (0.5, 1):
        graph["100"] = {
            "class_type": "SolidMask",
            "inputs": {"value": value, "width": 16, "height": 9},
        }
        results.append(np.abs(np.int16(saved(comfy, graph).frames) - play(stand_ins).frames).mean())
    assert results[1] > 20 and results[0] == pytest.approx(results[1] / 2, rel=0.1)


def test_mistakes_are_refused_before_sampling(comfy):
    make(comfy.base / "input" / "short.mp4", scene(4, 18, 32))
    other_guide = small("restore_synthetic", DAMVSRApplyControlNet={"guide": ["100", 0]})
    other_guide["100"] = {"class_type": "LoadVideo", "inputs": {"file": "short.mp4"}}
    outside = small("restore_synthetic", DAMVSRModelLoader={"backward": ["100", 0]})
    outside["100"] = {"class_type": "PrimitiveString", "inputs": {"value": "damvsr/../../log.txt"}}
    for message, graph in {
        "2 images for 3 keyframes": through_images(
            ("ImageFromBatch", {"batch_index": 0, "length": 2})
        ),
        "goes with the edit preset": small(
            "restore_synthetic", DAMVSRControlNetLoader={"role": "depth"}
        ),
        "backward UNet": small("restore_real_world", DAMVSRModelLoader={"backward": "none"}),
        "no frame 16: the video has 16": small("edit_object", DAMVSRKeyframes={"anchors": "16"}),
        "has 4 frames and the source has 16": other_guide,
        "backward, received_type(STRING)": outside,
    }.items():
        run = comfy.run(graph)
        assert run.outcome in ("error", "rejected") and message in run.error
        assert output_of(graph, "DAMVSRSaveVideo")[0] not in dict(run.progress)


def test_the_loader_downloads_only_once_it_is_told_to(comfy, hub):
    hub.reset()
    shutil.rmtree(comfy.base / "models" / "damvsr" / tiny.DAM_VSR / "lora")
    loader = {"decoder_lora": "released", "precision": "fp32"}
    refusal = comfy.run(small("restore_accelerated", DAMVSRModelLoader=loader)).error
    assert "about 10 MB; licence on its page" in refusal and "copy 'lora' from" in refusal
    assert not hub.served
    saved(comfy, small("restore_accelerated", DAMVSRModelLoader=loader | {"download": True}))
    assert hub.served == [(f"{tiny.DAM_VSR}/lora/vae-decoder.safetensors", 0)]


def test_a_cancelled_sampler_stops_within_a_pass_and_the_next_run_works(comfy):
    graph = small("restore_real_world", DAMVSRBidirectionalSampler={"steps": 200, "seed": 5})
    saver = output_of(graph, "DAMVSRSaveVideo")[0]
    run = comfy.run(graph, lambda node, _: node == saver and comfy.post("/interrupt"))
    assert run.outcome == "interrupted"
    assert len([node for node, _ in run.progress if node == saver]) == 1
    saved(comfy, small("restore_accelerated", DAMVSRBidirectionalSampler={"seed": 5}))
