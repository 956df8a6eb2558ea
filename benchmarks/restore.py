"""DAM-VSR at full model size, without its weights: arithmetic, device memory, and real runs.

PYTHONPATH=tests python benchmarks/restore.py arithmetic
PYTHONPATH=tests python benchmarks/restore.py memory
PYTHONPATH=tests python benchmarks/restore.py run [--size 1920x1080 --frames 14 --steps 30]
"""

import argparse
import math
import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from fake_card import MODE, FakeCard, Trace
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import damvsr
from damvsr import PRESETS, ClipStore, Control, Host, Tiling, Video
from damvsr.cli.arguments.restoring import tile_size
from damvsr.damvsr_core.loading.adaptations import TRAINED_PROJECTIONS
from damvsr.damvsr_core.loading.architectures import RELEASED
from damvsr.damvsr_core.loading.checkpoints import SvdCheckpoint, empty
from damvsr.damvsr_core.loading.models import ControlNet, Svd
from damvsr.damvsr_core.networks import attention
from damvsr.damvsr_core.presets import Preset, Sampling
from damvsr.damvsr_core.sampling.budget import grids_that_fit
from damvsr.damvsr_core.sampling.cost import clip_flop
from damvsr.damvsr_core.sampling.engine import ClipInputs, Engine
from damvsr.damvsr_core.sampling.tiles import AREAS, TileGrid
from damvsr.jobs.diffusion import Measurement, measure

OFFICIAL_PFLOP_PER_TILE = 5.439
"""The official code's real-world clip, counted the same way."""
FRAMES, HALF = 14, torch.float16
SHAPES = {kind: empty(kind, config).state_dict() for kind, config in RELEASED.items()}
ANY_VIDEO = Video.from_batch(torch.zeros(1, 1, 1, 3))


def full_size(fill: Callable[[str, Tensor], Tensor], any_base: bool = False) -> tuple[Svd, Any]:
    """The model and a ControlNet's checkpoint. With `any_base` the whole backward UNet differs."""
    unet, controlnet, vae, image_encoder = (
        SvdCheckpoint(kind, RELEASED[kind], {key: fill(key, like) for key, like in shapes.items()})
        for kind, shapes in SHAPES.items()
    )
    own = {
        k: fill(k, v)
        for k, v in SHAPES["unet"].items()
        if any_base or TRAINED_PROJECTIONS.search(k)
    }
    return Svd(unet, vae, image_encoder, own, {}, "fp16"), controlnet


def controls_for(preset: Preset, checkpoint: SvdCheckpoint, video: Video) -> list[Control]:
    """An edit gets both kinds, which is the most that the command loads."""
    return [Control(ControlNet(checkpoint, x), video) for x in dict.fromkeys([preset.role, "rgb"])]


class Card(FakeCard):
    def unload(self, model: nn.Module) -> None:
        """`Module.cpu` cannot move fake tensors."""
        for module in model.modules():
            for held in (module._parameters, module._buffers):
                held.update({name: x.cpu() for name, x in held.items() if x is not None})


@contextmanager
def fake_tensors(fused: bool = True) -> Iterator[None]:
    """They have no values to check, and no card to ask for its attention kernels."""

    def efficient(query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> Tensor:
        kernel = torch.ops.aten._scaled_dot_product_efficient_attention
        return kernel(query, key, value, None, False)[0]

    with ExitStack() as stack:
        stack.enter_context(MODE)
        stack.enter_context(torch.no_grad())
        stack.enter_context(patch.object(Engine, "_check_finite", lambda *_: None))
        stack.enter_context(patch.object(attention, "is_fused", lambda _: fused))
        if fused:
            stack.enter_context(
                patch("torch.nn.functional.scaled_dot_product_attention", efficient)
            )
        yield


def fake_engine(preset: Preset, tiling: Tiling, gigabytes: float, any_base: bool = False) -> Engine:
    """For one of the tiles that 1080p gets on such a card. Each step is one prediction."""
    model, checkpoint = full_size(lambda _, like: torch.empty(like.shape, dtype=HALF), any_base)
    controls, card = controls_for(preset, checkpoint, ANY_VIDEO), Card(gigabytes)
    size = next(grids_that_fit(tiling, (1920, 1080), model, controls, HALF, card)).size
    sampling = replace(preset.sampling, reinjects=False)
    return Engine(model, controls, sampling, TileGrid(size, size), card)


def steps_of(engine: Engine) -> Any:
    frames = [torch.empty(3, *engine.grid.size[::-1])] * FRAMES
    references = frames[: 1 + engine.sampling.bidirectional]
    clip = ClipInputs(frames, references, [frames] * len(engine.controls))
    return engine.steps(clip, torch.empty, random.Random())


def arithmetic() -> None:
    """Tiles are all one size and predictions all alike, so one of each is counted."""
    print("| Output | Tiles | PFLOP | Estimated | Official tiles | Official PFLOP |")
    for frame in ((1280, 720), (1920, 1080)):
        grid, official = (
            Tiling(layout).grid(frame, 1024 * 576, AREAS[0]) for layout in ("cheapest", "official")
        )
        with fake_tensors():
            engine = fake_engine(PRESETS["real-world"], Tiling(size=grid.size), 80)
            with FlopCounterMode(display=False) as counter:
                next(steps := steps_of(engine))
                first, latents = counter.get_total_flops(), next(steps)
                prediction = counter.get_total_flops() - first
                steps.close()
                engine.decode(latents)
        tile = counter.get_total_flops() + (Sampling().predictions - 2) * prediction
        print(
            "| {}x{} | {} of {}x{} |".format(*frame, len(grid.tiles), *grid.size),
            f"{len(grid.tiles) * tile / 1e15:.2f} | {clip_flop(frame, Sampling()) / 1e15:.2f} |",
            f"{len(official.tiles)} | {len(official.tiles) * OFFICIAL_PFLOP_PER_TILE:.1f} |",
        )


def traced(
    name: str, gigabytes: float, any_base: bool = False, fused: bool = True
) -> tuple[Engine, int]:
    """The peak through a clip's encoding, first step and decoding, with the UNet resident."""
    preset = PRESETS[name]
    with fake_tensors(fused):
        engine = fake_engine(preset, Tiling(), gigabytes, any_base)
        with Trace() as trace:
            engine.host.load(engine.model.denoiser(HALF), 0)
            latents = next(steps := steps_of(engine))
            steps.close()
            engine.decode(latents[:2], preset.finish.decoder_lora)
    return engine, trace.peak


def memory() -> None:
    cases = [(name, 12, {}) for name in PRESETS] + [("real-world", 8, {}), ("edit", 8, {})]
    cases += [("real-world", 12, {"any_base": True}), ("real-world", 12, {"fused": False})]
    print("| Preset | Card | Tile at 1080p | Traced | Planned |")
    for name, gigabytes, options in cases:
        engine, peak = traced(name, gigabytes, **options)
        print(
            "| {} {} | {} GB | {}x{} |".format(name, options or "", gigabytes, *engine.grid.size),
            f"{peak / 1e9:.2f} GB | {engine.planned_bytes / 1e9:.2f} GB |",
            flush=True,
        )


@cache
def seeded_weights() -> tuple[Svd, SvdCheckpoint]:
    generator = torch.Generator().manual_seed(0)

    def seeded(key: str, like: Tensor) -> Tensor:
        spread = math.prod(like.shape[1:]) ** -0.5 if like.ndim > 1 else 0.1
        mean = float(like.ndim == 1 and key.endswith("weight"))
        return torch.empty(like.shape).normal_(mean, spread, generator=generator).to(HALF)

    return full_size(seeded)


def run(
    name: str, host: Host, size: tuple[int, int], frames: int, steps: int, precision: Any = "auto"
) -> tuple[Video, Measurement]:
    """That preset on seeded weights, to that width and height, with no colour fix to hide it."""
    model, checkpoint = seeded_weights()
    preset = PRESETS[name].changed(steps=steps, colour_fix="none", sharpen=False)
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(size[1] // 4, size[0] // 4, 3, generator=generator).repeat(frames, 1, 1, 1)
    plan = damvsr.plan_keyframes(video := Video.from_batch(images), 4)
    references = damvsr.make_references(plan, {index: images[index] for index in plan.indices})
    with tempfile.TemporaryDirectory() as store:
        clips = damvsr.sample(
            replace(model, precision=precision),
            references,
            controls_for(preset, checkpoint, video),
            preset,
            tiling=Tiling(size=size if max(size) <= 256 else None),
            store=ClipStore(Path(store)),
            host=host,
        )
        try:
            return measure(clips)
        finally:
            host.unload(clips.model.denoiser(clips.sampler.ladder.current.dtype))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["arithmetic", "memory", "run"])
    parser.add_argument("--device")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--size", type=tile_size, default=(128, 64))
    parser.add_argument("--frames", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2)
    given = parser.parse_args()
    if given.what == "run":
        for name in ("real-world", "edit"):
            case = Host(given.device), given.size, given.frames, given.steps, given.precision
            print(f"{name}: {run(name, *case)[1]}")
    else:
        {"arithmetic": arithmetic, "memory": memory}[given.what]()
