"""Training the gated network, EAVSR, and EAVSRGAN+ (section 5.1)."""

import math
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...video_core.metrics.fidelity import psnr, worst_patch
from ...video_core.ops.raft import load_flow
from ...video_core.runtime.host import Host
from ...video_core.training.loop import CHECKPOINT, run_training
from ...video_core.training.losses import AppearanceLosses
from ...video_core.training.task import Batch, Learner, Losses, Report, Task
from ..checkpoint import save_model
from ..networks.gated import GatedNetwork
from ..networks.subpixels import bicubic
from .clips import batch, format_set_name, open_clips
from .losses import PIXEL_LOSSES, flat, flicker, harm, is_clean
from .muon import Muon
from .pool import ClipPool
from .recipe import Recipe
from .sharpening import FULL_SOFTNESS, estimate_softness, remove_faint_detail, sharpen_edges
from .soap import Soap
from .start import make_x2_network, new_network
from .targets import aligned_target
from .validation import read_soft_clips, validate_on_soft_clips

DISCRIMINATOR_RATE = 1e-4
"""RealBasicVSR's."""
CLIPS_SHOWN = 4


def train(
    recipe: Recipe,
    footage: Path,
    run: Path,
    start_from: Path | None = None,
    host: Host | None = None,
) -> Path:
    """Train in the folder `run`, and return the exported model's path."""
    if recipe.gated and (run / CHECKPOINT).exists():
        start_from = None  # the checkpoint holds every weight, and that file may have changed
    task = partial(EavsrTask, recipe, footage, start_from)
    return run_training(task, recipe, run, host or Host())


class EavsrTask(Task):
    def __init__(
        self, recipe: Recipe, footage: Path, start_from: Path | None, device: torch.device
    ) -> None:
        self.recipe, self.device, loss = recipe, device, recipe.loss
        model: nn.Module
        model = self.network = new_network(recipe, start_from)
        self.networks = {recipe.network.scale: self.network}
        if isinstance(self.network, GatedNetwork) and len(recipe.scales) > 1:
            self.networks[2] = make_x2_network(self.network, recipe, start_from)
            self.additional_export_names = ["model_x2.safetensors"]
            # `load_model` reads the x4 network of a checkpoint by the prefix "generator".
            x2_output = self.networks[2].get_submodule("to_pixels")
            model = nn.ModuleDict({"generator": self.network, "to_pixels": x2_output})
        limit = recipe.max_gradient_norm or math.inf
        learner = Learner(model, _optimiser(model.to(device), recipe), limit)
        self.flow = load_flow(loss.raft).to(device) if loss.align_position else None
        is_compiled = recipe.compile and device.type == "cuda"
        self.appearance_losses = AppearanceLosses(loss, DISCRIMINATOR_RATE, device, is_compiled)
        self.learners = [learner, *self.appearance_losses.learners]
        self.footage_folder, self.use_cuda_graphs = footage, recipe.cuda_graphs
        self.soft_clips = read_soft_clips(recipe.soft_footage) if recipe.soft_footage else []
        self.sources, self.held_out = open_clips(footage, recipe)
        self.pool = None
        if recipe.pool:
            self.pool = ClipPool(self.sources, recipe.pool, recipe.seed, recipe.loaders, device)
            self.has_own_loaders = True

    def close(self) -> None:
        if self.pool:
            self.pool.close()

    def batch(self, step: int, rng: random.Random) -> Batch:
        """Return input clips, the scored frames' ground truth, and the first one's index."""
        shape = self.recipe.batches[step % len(self.recipe.batches)]
        scale = shape.scale or self.recipe.network.scale
        if self.pool:
            return self.pool.sample_batch(step, shape, scale, rng)
        low_res, truth = batch(self.sources[scale], shape, rng)
        scored = shape.pick_scored_frames(rng)
        return low_res, truth[:, scored], scored.start

    def losses(self, batch: Batch) -> Iterator[Losses]:
        (clips, truth, first), loss = batch, self.recipe.loss
        scale, scored = truth.shape[-1] // clips.shape[-1], slice(first, first + truth.shape[1])
        result = self.networks[scale](clips, scored).flatten(0, 1)
        low_res, pixel_loss = clips[:, scored].flatten(0, 1), PIXEL_LOSSES[loss.pixel]
        aligned, mask = self._target(clips[:, scored], truth)
        target = self._enhance_target(clips[:, scored], aligned.view(truth.shape))
        error = (result - target) * mask
        terms = {"pixel": pixel_loss(error)}
        if loss.steadiness and truth.shape[1] > 1:
            change = flicker(error.view(truth.shape), aligned.view(truth.shape), scale)
            terms["steadiness"] = loss.steadiness * pixel_loss(change)
        if loss.clean:
            terms["clean"] = loss.clean * pixel_loss(error * is_clean(low_res, aligned, scale))
        if loss.harm:
            baseline = bicubic(low_res, scale)
            terms["harm"] = loss.harm * harm(target + error, baseline, aligned, loss.harm_margin)
        if loss.flat:
            terms["flat"] = loss.flat * flat(error, target)
        if loss.align_position:
            # Both sides get the same filling, so the mask's outline tells those losses nothing.
            target = torch.lerp(result.detach(), target, mask)
        yield from self.appearance_losses.losses(terms, result, target)

    def _enhance_target(self, low_res: Tensor, truth: Tensor) -> Tensor:
        """From clips (N, T, 3, H, W), return the frames (N x T, 3, H, W) to be imitated."""
        loss, scale = self.recipe.loss, truth.shape[-1] // low_res.shape[-1]
        target = truth.flatten(0, 1)
        if loss.denoise_target:
            is_degraded = ~is_clean(low_res.flatten(0, 1), target, scale)
            target = remove_faint_detail(target, is_degraded * (loss.denoise_target / 255), scale)
        if loss.sharpen_target:
            fraction = (estimate_softness(low_res, truth) / FULL_SOFTNESS).clamp(max=1)
            amount = loss.sharpen_target * fraction.expand(-1, truth.shape[1], 1, 1)
            target = sharpen_edges(target, amount.reshape(-1, 1, 1, 1), scale)
        return target

    def validate(self) -> Report:
        report = Report({})
        for name, pair in self.held_out.items():
            small, truth = (clips.to(self.device) for clips in pair)
            scale = truth.shape[-1] // small.shape[-1]
            result = self.networks[scale](small).clamp(0, 1)
            report.scores[f"dB {name}"] = fmean(map(psnr, result, truth))
            plain = bicubic(small.flatten(0, 1), scale).view(result.shape)
            harms = map(worst_patch, result, plain.clamp(0, 1), truth)
            report.scores[f"levels of harm {name}"] = max(harms)
            if distances := self.appearance_losses.distances:
                middles = result[:, result.shape[1] // 2], truth[:, truth.shape[1] // 2]
                report.scores[f"LPIPS {name}"] = float(distances.vgg.lpips(*middles))
                report.scores[f"DISTS {name}"] = float(distances.vgg.dists(*middles))
            if self.flow or self.recipe.loss.correct_colour:
                target, mask = self._target(small, truth)
                masked = ((x * mask).view(result.shape) for x in (result.flatten(0, 1), target))
                report.scores[f"dB {name} and aligned"] = fmean(map(psnr, *masked))
            given, made, wanted = (clips[:CLIPS_SHOWN, -1] for clips in (small, result, truth))
            rows = torch.cat([F.interpolate(given, made.shape[-2:]), made, wanted], -1)
            report.pictures[f"{name}: input, result, truth"] = torch.cat(list(rows), -2)
        if soft_clips := [clip.to(self.device) for clip in self.soft_clips]:
            for scale, network in self.networks.items():
                name = format_set_name("soft", scale, self.recipe)
                soft_report = validate_on_soft_clips(network, soft_clips, name)
                report.scores.update(soft_report.scores)
                report.pictures.update(soft_report.pictures)
        return report

    def export(self, path: Path) -> None:
        """Write the network to `path`, and a second scale's beside it, as in `model_x2`."""
        dtype = torch.float16 if self.recipe.export_fp16 else None
        paths = path, *map(path.with_name, self.additional_export_names)
        for network, export_path in zip(self.networks.values(), paths, strict=True):
            save_model(network, export_path, dtype)

    def _target(self, small: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        return aligned_target(small.flatten(0, 1), truth.flatten(0, 1), self.recipe.loss, self.flow)


def _optimiser(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    shares = {"deform_align": recipe.alignment_rate, "to_pixels": recipe.output_rate}
    by_share: dict[float, list[Tensor]] = {1: []}
    for name, parameter in network.named_parameters():
        by_share.setdefault(
            shares.get(name.removeprefix("generator.").split(".")[0], 1), []
        ).append(parameter)
    groups = [
        {"params": each, "lr": recipe.learning_rate * share} for share, each in by_share.items()
    ]
    kind = {"soap": Soap, "muon": Muon, "adam": torch.optim.AdamW}[recipe.optimiser]
    return kind(groups, recipe.learning_rate, weight_decay=recipe.weight_decay)
