import shutil

import pytest
import tiny
from browser import CHROMIUM, interface
from comfyui import run_script, running
from footage import Audio, make, scene

DEPTH_ANYTHING = "geometry_estimation/depth_anything_3_mono_large"


@pytest.fixture(scope="session")
def comfy(tmp_path_factory, hub):
    with running(tmp_path_factory.mktemp("comfyui"), hub.environment) as server:
        yield server


@pytest.fixture(scope="session")
def stand_ins(comfy, models):
    """Tiny weights under the names that the templates ask for, and a small clip with audio."""
    theirs = comfy.base / "models"
    shutil.copytree(models, theirs / "damvsr", dirs_exist_ok=True)
    tiny.save_upscaler(theirs / "upscale_models" / "RealESRGAN_x4plus.safetensors")
    for name in ("checkpoints/sd_xl_base_1.0", "model_patches/SUPIR-v0Q_fp16", DEPTH_ANYTHING):
        (path := theirs / f"{name}.safetensors").parent.mkdir(exist_ok=True)
        path.touch()
    run_script("comfy_depth.py", theirs / f"{DEPTH_ANYTHING}.safetensors")
    audio = Audio(seconds=0.64, click=0.3)
    return make(comfy.base / "input" / "small.mp4", scene(16, 18, 32), sounds=[audio])


@pytest.fixture(scope="module")
def page(comfy, stand_ins):
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with interface(comfy) as opened:
        yield opened
