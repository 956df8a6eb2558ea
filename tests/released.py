"""Jobs whose stored work was recorded with 0.3.0, through the API that its manual gave.

PYTHONPATH=<a folder with 0.3.0 as damvsr/>:<its tests/> python tests/released.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import tiny
import torch
from PIL import Image

import damvsr
from damvsr.cli.main import main

DATA = Path(__file__).parent / "data" / "0.3.0"
EXAMPLE = Path(__file__).parents[1] / "examples" / "bunny.mp4"
CPU = damvsr.Host("cpu")
PIXELS = (torch.arange(3 * 16 * 16 * 3) * 7 % 256 / 256).view(3, 16, 16, 3)
"""Exact in floating point, so that their hash is the same on every machine."""


def diffusion_jobs(models, store):
    ours, clip = models / tiny.DAM_VSR, damvsr.Video.from_batch(PIXELS)
    options = {
        "model": damvsr.load_svd(models / tiny.SVD, ours / "unet", ours / "lora", "fp32"),
        "tiling": damvsr.Tiling(size=(64, 64)),
        "store": damvsr.ClipStore(store),
        "host": CPU,
    }
    restored = damvsr.restore(
        clip,
        2,
        controlnet=damvsr.load_controlnet(ours / "controlnet"),
        upscaler=damvsr.load_upscaler(models / tiny.UPSCALER),
        preset=damvsr.PRESETS["real-world"].changed(steps=2),
        **options,
    )
    depth = damvsr.Control(
        damvsr.load_controlnet(models / tiny.DEPTH / "controlnet", "depth"), clip
    )
    preset = damvsr.PRESETS["edit"].changed(steps=2)
    edited = damvsr.edit(clip, {0: 1 - PIXELS[0]}, controls=[depth], preset=preset, **options)
    return {"restore": restored, "edit": edited}


def other_jobs():
    video, clip = damvsr.read_video(EXAMPLE, duration=0.2), damvsr.Video.from_batch(PIXELS)
    model = damvsr.load_model(DATA / "compact_x2.safetensors")
    references = damvsr.make_references(damvsr.plan_keyframes(clip, 1), {0: 1 - PIXELS[0]})
    return {
        "read": video,
        "deinterlace": damvsr.read_video(EXAMPLE, duration=0.2, deinterlace="tff"),
        "upscale in tiles": damvsr.upscale(
            video, 1.5, model=model, precision="fp32", memory=0.1, host=CPU
        ),
        "propagate": damvsr.propagate(references, mask=clip, host=CPU),
        "compare": damvsr.compare(clip, clip),
    }


def train(folder, steps):
    (folder / "photos").mkdir(exist_ok=True)
    for number, frame in enumerate(PIXELS):
        picture = Image.fromarray((frame * 255).byte().numpy()).resize((96, 96))
        picture.save(folder / "photos" / f"{number}.png")
    (folder / "recipe.toml").write_text(f"steps = {steps}\n{(DATA / 'run.toml').read_text()}")
    return main(["train", *(str(folder / name) for name in ("recipe.toml", "photos", "run"))])


if __name__ == "__main__":
    assert damvsr.__version__ == "0.3.0"
    with tempfile.TemporaryDirectory() as scratch:
        jobs = diffusion_jobs(tiny.publish(Path(scratch, "models")), DATA / "clips")
        for job in jobs.values():
            job.to_batch()
        keys = {name: job.fingerprint() for name, job in (jobs | other_jobs()).items()}
        (DATA / "keys.json").write_text(json.dumps(keys, indent=2) + "\n")
        train(Path(scratch), 1)
        shutil.copy(Path(scratch, "run", "checkpoint.pt"), DATA)
