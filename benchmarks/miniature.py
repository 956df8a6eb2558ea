"""Table 1 of the DAM-VSR paper, for the miniature, on photographs that nothing was trained on.

python benchmarks/miniature.py FOLDER
"""

import random
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from torch import Tensor

from damvsr import ClipStore, Tiling, Video, load_controlnet, load_svd, upscale
from damvsr.damvsr_core.control.control import Control, as_hint
from damvsr.damvsr_core.keyframes.plan import plan_keyframes
from damvsr.damvsr_core.keyframes.references import make_references
from damvsr.damvsr_core.networks.autoencoder import LATENT_SCALE
from damvsr.damvsr_core.presets import PRESETS
from damvsr.damvsr_core.sampling.concatenate import concatenate
from damvsr.damvsr_core.training.recipe import read_recipe
from damvsr.jobs.diffusion import sample
from damvsr.video_core.metrics.fidelity import psnr, ssim
from damvsr.video_core.ops.resize import resize
from damvsr.video_core.training.degradation import degrade
from damvsr.video_core.training.footage import Footage
from damvsr.video_core.training.perceptual import Perceptual
from damvsr.video_core.training.recordings import stored_rgb

RECIPE = read_recipe(Path(__file__).parents[1] / "recipes" / "miniature" / "controlnet.toml")
SIZE = RECIPE.width, RECIPE.height
CLIPS_PER_PHOTOGRAPH = 2
PRESET = PRESETS["synthetic"].changed(steps=10)
WHOLE = "g) The whole method"


class Clip(NamedTuple):
    small: Tensor
    truth: Tensor
    unenhanced: Tensor
    enhanced: Tensor


Method = Callable[[Clip], Tensor]


def as_video(frames: Tensor) -> Video:
    return replace(Video.from_batch(frames.permute(0, 2, 3, 1)), cuts=())


def film(photograph: Path, take: int) -> Clip:
    rng, footage = (
        random.Random(f"{photograph.stem} {take}"),
        Footage([stored_rgb(photograph)], []),
    )
    truth = footage.clip(RECIPE.frames, RECIPE.height, RECIPE.width, RECIPE.scale, rng)
    small = degrade(truth, RECIPE.scale, RECIPE.damaged, rng, RECIPE.damage)
    # Given one frame at a time, the bundled model is an image upscaler.
    enhanced = [
        next(upscale(as_video(frame), RECIPE.scale, model="faithful").frames())
        for frame in small.split(1)
    ]
    return Clip(small, truth, torch.stack([as_hint(x, SIZE) for x in small]), torch.stack(enhanced))


def methods(folder: Path, store: ClipStore) -> dict[str, Method]:
    svd = load_svd(folder / "svd", folder / "backward", folder / "decoder")
    ours, entangled = (load_controlnet(folder / name) for name in ("controlnet", "entangled"))

    def restoring(
        reference: str, controlnet: Any = ours, model: Any = svd, strength: int = 1, **changes: Any
    ) -> Method:
        def run(clip: Clip) -> Tensor:
            video, pictures = as_video(clip.small), getattr(clip, reference).permute(0, 2, 3, 1)
            plan = plan_keyframes(video, RECIPE.scale)
            references = make_references(plan, {index: pictures[index] for index in plan.indices})
            controls, preset = [Control(controlnet, video, strength)], PRESET.changed(**changes)
            clips = sample(model, references, controls, preset, 0, Tiling(size=SIZE), store)
            return torch.stack(list(concatenate(clips).frames()))

        return run

    def through_vae(clip: Clip) -> Tensor:
        latents = LATENT_SCALE * svd.encoder(2 * clip.truth - 1)
        return svd.decoder(torch.float32)(latents) / 2 + 0.5

    return {
        WHOLE: restoring("enhanced"),
        "a) Baseline": restoring("unenhanced", entangled, decoder_lora=False, bidirectional=False),
        "b) The upscaler, frame by frame": lambda clip: clip.enhanced,
        "c) Unenhanced references in training and inference": restoring("unenhanced", entangled),
        "d) Unenhanced references in training only": restoring("enhanced", entangled),
        "e) No decoder LoRA": restoring("enhanced", decoder_lora=False),
        "f) One direction": restoring("enhanced", bidirectional=False),
        "Unenhanced references in inference only": restoring("unenhanced"),
        "No ControlNet": restoring("enhanced", strength=0),
        "Backward projections untrained": restoring("enhanced", model=replace(svd, backward={})),
        "True frames as references": restoring("truth"),
        "Bicubic": lambda clip: torch.stack([resize(frame, *SIZE) for frame in clip.small]),
        "The truth through the VAE": through_vae,
    }


@torch.no_grad()
def main(folder: Path) -> None:
    photographs = sorted((folder / "scoring").iterdir())
    clips = [film(path, take) for path in photographs for take in range(CLIPS_PER_PHOTOGRAPH)]
    features = Perceptual(folder / "resnet18" / "model.safetensors")

    def scores(method: Method, clip: Clip) -> list[float]:
        result = method(clip).clamp(0, 1)
        means = [sum(map(metric, result, clip.truth)) / len(result) for metric in (psnr, ssim)]
        return [*means, float(features(result, clip.truth))]

    print(f"{len(clips)} clips of {len(photographs)} photographs\n")
    print("| | PSNR | SSIM | Feature distance | PSNR against g |\n|---|---|---|---|---|")
    table = {}
    with TemporaryDirectory() as store:
        for name, method in methods(folder, ClipStore(Path(store))).items():
            by_clip = torch.tensor([scores(method, clip) for clip in clips])
            # Clips of one photograph are not independent, so the error is across photographs.
            table[name] = by_clip.unflatten(0, (len(photographs), -1)).mean(1)
            decibels, similarity, distance = table[name].mean(0)
            gain = (table[name] - table[WHOLE])[:, 0]
            paired = f"{gain.mean():+.2f} ± {gain.std() / len(gain) ** 0.5:.2f}" * (name != WHOLE)
            print(f"| {name} | {decibels:.2f} | {similarity:.3f} | {distance:.3f} | {paired} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
