import runpy

import numpy as np
from comfyui import node
from footage import ROOT
from PIL import Image

from damvsr import Host, Video, make_references, plan_keyframes, propagate, read_picture
from damvsr.damvsr_core.upscalers.named import upscaler_from

LOADER = "DAMVSRUpscalerLoader"
publish = runpy.run_path(ROOT / "tests" / "damvsr_core" / "upscalers" / "conftest.py")["publish"]


def graph(upscaler, seed=0):
    return {
        "1": node("LoadImage", image="keyframe.png"),
        "2": node("CreateVideo", images=["1", 0], fps=25),
        "3": node("DAMVSRKeyframes", video=["2", 0], scale=4),
        "4": node(LOADER, upscaler=upscaler, seed=seed, download=False),
        "5": node("DAMVSRISRReference", keyframes=["3", 0], upscale_model=["4", 0]),
        "6": node("DAMVSRPropagate", references=["5", 0], base="bicubic"),
        "7": node("GetVideoComponents", video=["6", 0]),
        "8": node("SaveImage", images=["7", 0], filename_prefix=upscaler),
    }


def test_the_loader_has_help_and_states_the_licence(comfy):
    download = comfy.get(f"/object_info/{LOADER}").json()[LOADER]["input"]["required"]["download"]
    assert download[1]["default"] is False and "non-commercial" in download[1]["tooltip"]
    assert comfy.get(f"/extensions/ComfyUI-damvsr/docs/{LOADER}.md").ok


def test_it_asks_before_downloading_and_then_generates_what_the_library_generates(comfy):
    source = comfy.base / "input" / "keyframe.png"
    Image.fromarray(np.random.RandomState(0).randint(0, 256, (16, 24, 3), np.uint8)).save(source)
    refused = comfy.run(graph("resshift"))
    assert "turn on each loader's download" in refused.error and "non-commercial" in refused.error

    models = publish(comfy.base / "models" / "damvsr")
    keyframes = plan_keyframes(Video.from_batch(read_picture(source)[None]), 4)
    for name in ("invsr", "resshift", "realesrgan"):
        run = comfy.run(graph(name, seed=3))
        assert run.outcome == "success", run.error
        references = make_references(keyframes, upscaler=upscaler_from(name, models, seed=3))
        expected = propagate(references, "bicubic", None, Host("cpu")).to_batch()[0]
        assert (read_picture(run.files[0]) - expected).abs().mean() < 1 / 255
