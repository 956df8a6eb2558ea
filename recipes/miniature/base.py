"""A miniature Stable Video Diffusion, trained from scratch for DAM-VSR's trainers to start from.

    python recipes/miniature/base.py PHOTOS FOLDER

FOLDER gets `training` and `scoring`, two sets of photographs, and `svd`, the model.
"""

import random
import sys
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import torch
from networks import CONFIGS, SIDE, fresh, save
from PIL import ImageOps
from torch import Tensor, nn
from torch.nn import functional as F

from damvsr.cli.terminal import Terminal
from damvsr.damvsr_core.loading.architectures import build
from damvsr.damvsr_core.networks.appearance import Appearance
from damvsr.damvsr_core.networks.autoencoder import LATENT_SCALE, Decoder, Encoder
from damvsr.damvsr_core.sampling.prediction import ImageConditioning
from damvsr.damvsr_core.training.noising import noised
from damvsr.eavsr_core.training.soap import Soap
from damvsr.video_core.metrics.fidelity import psnr
from damvsr.video_core.runtime.listing import IMAGE_SUFFIXES, files_in
from damvsr.video_core.runtime.weights import read_weights
from damvsr.video_core.training.footage import Footage, hold_out, split_footage
from damvsr.video_core.training.loop import run_training
from damvsr.video_core.training.recipe import Schedule
from damvsr.video_core.training.recordings import stored_rgb
from damvsr.video_core.training.task import Batch, Learner, Losses, Report, Task

FRAMES, SCALE, BATCH, POOL = 4, 4, 4, 1500
CROP, ENLARGED = 192, 576
"""So small a VAE carries neither colour nor fine detail, so photographs are grey and upscaled."""
LOG_SIGMA = 0.7, 1.6


def split_photographs(photos: Path, folder: Path) -> None:
    """Those that score are the ones that the bundled EAVSR model never saw either."""
    halves = hold_out(files_in(photos, IMAGE_SUFFIXES))
    for name, paths in zip(("training", "scoring"), halves, strict=True):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for path in paths:
            if not (copy := folder / name / f"{path.stem}.bmp").exists():
                picture = stored_rgb(path).convert("L")
                middle = ImageOps.crop(picture, tuple(max(n - CROP, 0) // 2 for n in picture.size))
                ImageOps.scale(middle, ENLARGED / CROP).save(copy)


class Lazier(Soap):
    REFRESH_EVERY = 50


def learner(network: nn.Module, loss: Tensor, schedule: Schedule) -> Learner:
    """Of the parameters that the loss reaches."""
    loss.backward()
    for parameter in network.parameters():
        parameter.requires_grad_(parameter.grad is not None).grad = None
    reached = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return Learner(network, Lazier(reached, schedule.learning_rate, weight_decay=0), 1)


class VaeTask(Task):
    """It learns latents of unit variance, and the export undoes SVD's scale."""

    schedule = Schedule(steps=400, learning_rate=3e-3, validate_every=100)

    def __init__(self, footage: tuple[Footage, Footage], _: torch.device) -> None:
        self.footage, self.vae = footage, fresh("vae")
        mixer = self.vae.decoder.time_conv_out.requires_grad_(False)
        nn.init.dirac_(mixer.weight)
        mixer.bias.zero_()
        self.encoder, self.decoder = Encoder(self.vae), Decoder(self.vae)
        loss = next(self.losses(self.batch(0, random.Random(0))))["pixel"]
        self.learners = [learner(self.vae, loss, self.schedule)]

    def batch(self, step: int, rng: random.Random) -> Batch:
        return (torch.cat([self.footage[0].clip(1, SIDE, SIDE, SCALE, rng) for _ in range(BATCH)]),)

    def losses(self, batch: Batch) -> Iterator[Losses]:
        pixels = 2 * batch[0] - 1
        latents = self.encoder(pixels)
        result = self.decoder(LATENT_SCALE * (latents + 0.1 * torch.randn_like(latents)))
        # Against the fixed noise, this penalty settles the latents' size.
        yield {"pixel": F.l1_loss(result, pixels), "size": 0.004 * latents.square().mean()}

    def validate(self) -> Report:
        rng = random.Random(0)
        truth = torch.cat([self.footage[1].clip(1, SIDE, SIDE, SCALE, rng) for _ in range(32)])
        latents = self.encoder(2 * truth - 1)
        result = self.decoder(LATENT_SCALE * latents) / 2 + 0.5
        decibels = sum(map(psnr, result, truth)) / len(truth)
        return Report({"dB": decibels, "deviation": float(latents.std())})

    def export(self, path: Path) -> None:
        tensors = self.vae.state_dict()
        for key in ("quant_conv.weight", "quant_conv.bias"):
            tensors[key] = tensors[key] / LATENT_SCALE
        tensors["decoder.conv_in.weight"] = tensors["decoder.conv_in.weight"] * LATENT_SCALE
        save("vae", tensors, path)


class UnetTask(Task):
    """Image to video, by eq. 1. Its CLIP keeps its random weights."""

    schedule = Schedule(steps=900, learning_rate=2e-3, validate_every=150)

    def __init__(self, footage: tuple[Footage, Footage], svd: Path, _: torch.device) -> None:
        self.footage, self.unet = footage, fresh("unet")
        vae, clip = fresh("vae"), build("image_encoder", CONFIGS["image_encoder"])
        vae.load_state_dict(read_weights(svd / "vae" / self.export_name))  # its stand-ins stay
        (svd / "image_encoder").mkdir(exist_ok=True)
        save("image_encoder", clip.state_dict(), svd / "image_encoder" / self.export_name)
        self.encoder, self.appearance = Encoder(vae), Appearance(clip)
        self.unet.conv_in.weight.data[:, 4:] *= LATENT_SCALE  # the reference comes unscaled
        self.encoded = cache(self._encoded)
        loss = next(self.losses(self.batch(0, random.Random(0))))["velocity"]
        self.learners = [learner(self.unet, loss, self.schedule)]

    @torch.no_grad()
    def _encoded(self, is_held_out: bool, number: int) -> Batch:
        clip = self.footage[is_held_out].clip(FRAMES, SIDE, SIDE, SCALE, random.Random(number))
        return self.encoder(2 * clip - 1)[None], self.appearance(clip[:1])

    def batch(self, step: int, rng: random.Random) -> Batch:
        clips = [self.encoded(False, rng.randrange(POOL)) for _ in range(BATCH)]
        return tuple(map(torch.cat, zip(*clips, strict=True)))

    def losses(self, batch: Batch) -> Iterator[Losses]:
        latents, context = batch
        clips = noised(LATENT_SCALE * latents, LOG_SIGMA)
        inputs = clips.inputs(ImageConditioning(context, latents[:, 0]))
        yield {"velocity": clips.loss(self.unet(*inputs).sample)}

    def validate(self) -> Report:
        clips = [self.encoded(True, number) for number in range(32)]
        losses = next(self.losses(tuple(map(torch.cat, zip(*clips, strict=True)))))
        return Report({"loss": float(losses["velocity"])})

    def export(self, path: Path) -> None:
        save("unet", self.unet.state_dict(), path)


def main(photos: Path, folder: Path) -> None:
    split_photographs(photos, folder)
    footage, svd = split_footage(folder / "training"), folder / "svd"
    with Terminal("cpu", "step") as host:
        run_training(partial(VaeTask, footage), VaeTask.schedule, svd / "vae", host)
        run_training(partial(UnetTask, footage, svd), UnetTask.schedule, svd / "unet", host)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
