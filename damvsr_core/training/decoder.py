"""Teaching the VAE's decoder (section 4.2.3) to turn sampled latents into the true frames."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import torch
from peft import (
    LoraConfig,
    get_peft_model_state_dict,
    inject_adapter_in_model,
    set_peft_model_state_dict,
)
from torch import Tensor
from torch.nn import functional as F

from ...video_core.metrics.fidelity import psnr
from ...video_core.runtime.weights import check_keys, expecting, write_weights
from ...video_core.training.losses import AppearanceLosses
from ...video_core.training.task import Batch, Losses, Report
from ..catalogue import BACKWARD, CONTROLNET
from ..loading.architectures import build
from ..loading.checkpoints import read_tensors
from ..networks.autoencoder import FRAMES_DECODED_TOGETHER, Decoder
from ..presets import PRESETS
from ..sampling import euler
from ..sampling.prediction import Hint, predict
from .clips import Clip, clips_in
from .recipe import DecoderRecipe
from .stage import Files, Stage

ADAPTED = ["conv", "to_q", "to_k", "to_v", "to_out.0"]
"""As in the release: the three upsamplers and the one attention."""


class DecoderTask(Stage[DecoderRecipe]):
    def __init__(self, recipe: DecoderRecipe, files: Files, device: torch.device) -> None:
        backward = files.models[BACKWARD] if recipe.bidirectional else None
        super().__init__(recipe, files, device, backward)
        self.controlnet = self.frozen_controlnet(files.models[CONTROLNET])
        preset = PRESETS["synthetic"]
        steps = math.ceil(recipe.sampling_steps / preset.sampling.strength)
        self.sampling = preset.changed(steps=steps).sampling
        self.sampled = self.clips.kept(self._sample)
        self.decoder = self._adapted(files.start_from).to(device)
        self.teach(self.decoder)
        self.appearance_losses = AppearanceLosses(recipe, recipe.learning_rate, device)
        self.learners = [*self.learners, *self.appearance_losses.learners]

    def losses(self, batch: Batch) -> Iterator[Losses]:
        result, truth = self._decoded(batch)
        terms = {"pixel": F.mse_loss(2 * result, 2 * truth)}  # in the decoder's own range, -1 to 1
        yield from self.appearance_losses.losses(terms, result, truth)

    def validate(self) -> Report:
        decibels: list[float] = []
        for batch in self.held_out():
            result, truth = self._decoded(batch)
            decibels += map(psnr, result.clamp(0, 1), truth)
        picture = torch.cat([result[0], truth[0]], -1)
        return Report({"dB": fmean(decibels)}, {"result, truth": picture})

    def export(self, path: Path) -> None:
        write_weights(get_peft_model_state_dict(self.decoder.decoder), path)

    def _adapted(self, start_from: Path | None) -> Decoder:
        vae, rank = build("vae", self.svd.vae.config), self.recipe.rank
        vae.load_state_dict(self.svd.vae.tensors)
        # Inference adds B A as it is, so alpha must equal the rank.
        config = LoraConfig(r=rank, lora_alpha=rank, target_modules=ADAPTED)
        inject_adapter_in_model(config, vae.decoder)
        if start_from:
            tensors = read_tensors(start_from)
            with expecting(f"this decoder's LoRA of rank {rank}, under peft's names", start_from):
                check_keys(get_peft_model_state_dict(vae.decoder), tensors)
            set_peft_model_state_dict(vae.decoder, tensors)
        return Decoder(vae)

    def _decoded(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """From each clip, one group of the frames that inference decodes together, in 0-1."""
        results, truths = [], []
        for clip in clips_in(batch):
            groups = torch.arange(self.recipe.frames).split(FRAMES_DECODED_TOGETHER)
            frames = groups[int(torch.randint(len(groups), ()))]
            results.append(self.decoder(self.sampled(clip)[frames]) / 2 + 0.5)
            truths.append(clip.truth[frames])
        return torch.cat(results), torch.cat(truths)

    def _sample(self, clip: Clip) -> Tensor:
        conditionings, generator = (
            self.conditionings(clip, 1 + self.recipe.bidirectional),
            clip.generator(),
        )
        hints = [Hint(self.controlnet, self.controlnet.embed(2 * clip.source - 1), (1, 1))]

        def noise(shape: tuple[int, ...]) -> Tensor:
            return torch.randn(shape, generator=generator).to(self.device)

        def velocity(scaled: Tensor, time: float) -> Tensor:
            times = scaled.new_tensor([time])
            return predict(self.denoiser, scaled, times, conditionings, hints, self.sampling)

        source = self.latents(clip.source)
        start = euler.start(source, noise(source.shape), self.sampling)
        return deque(euler.denoise(velocity, start, self.sampling, noise), maxlen=1)[0]
