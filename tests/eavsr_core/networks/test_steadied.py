from dataclasses import replace

import pytest
import tiny
import torch
from footage import credits, scene
from spandrel import ImageModelDescriptor, ModelLoader
from spandrel.architectures.Compact import CompactArch
from torch import nn
from torch.nn import functional as F

from damvsr import DamvsrError, Video, load_model, load_upscaler, upscale

pytestmark = pytest.mark.slow


class Flickering(nn.Module):
    """A bicubic upscale with a tint, and other grain at each call."""

    def __init__(self, scale):
        super().__init__()
        self.scale, self.tint = scale, nn.Parameter(torch.tensor([0.04, 0, -0.04]).view(3, 1, 1))

    def forward(self, x):
        large = F.interpolate(x, scale_factor=self.scale, mode="bicubic")
        return large + self.tint + 0.02 * torch.randn_like(large)


def flickering(scale=2, channels=3):
    torch.manual_seed(0)
    model = Flickering(scale)
    return ImageModelDescriptor(
        model, model.state_dict(), CompactArch(), "SR", [], False, False, scale, channels, channels
    )


def upscaled(clip, scale=2, **settings):
    video = replace(Video.from_batch(clip), cuts=())
    return upscale(video, scale, **{"model": flickering(scale), **settings}).to_batch()


def plain(clip, scale=2):
    planes = F.interpolate(clip.permute(0, 3, 1, 2), scale_factor=scale, mode="bicubic")
    return planes.clamp(0, 1).permute(0, 2, 3, 1)


@pytest.mark.parametrize("scale", [1, 2, 4])
def test_flicker_falls_with_steadiness_and_the_colours_are_the_sources(scale):
    clip = scene(52, 24, 32)
    errors = [upscaled(clip, scale, steadiness=s) - plain(clip, scale) for s in (0, 0.15, None)]
    alone, some, usual = (error.diff(dim=0).square().mean((1, 2, 3)) for error in errors)
    assert usual.mean() < some.mean() < alone.mean()
    assert usual.max() < 0.4 * alone.min()  # at the join of two windows too
    assert errors[2].mean((1, 2)).abs().max() < 0.003 < errors[0].mean((1, 2)).abs().max()


def test_text_that_changes_a_blink_and_an_occlusion_leave_no_ghost():
    clip = scene(12, 48, 64, speed=(0, 0)) * 0.6
    for shown, seed in ((slice(0, 4), 0), (slice(4, 5), 1), (slice(5, 12), 2)):
        clip[shown, :20] = clip[shown, :20].maximum(0.8 * credits(1, 20, 64, seed=seed))
    clip[6, 24:30, 8:20] = 0
    for index, frame in enumerate(clip):
        frame[34:46, 4 * index : 4 * index + 12] = 0.8
    error = (upscaled(clip) - plain(clip)).permute(0, 3, 1, 2)
    assert F.avg_pool2d(error, 4).abs().max() < 0.06  # the changes are of 0.3 to 0.6


def test_no_steadiness_gives_the_models_own_frames_however_it_is_given(tmp_path):
    path, clip = tiny.save_upscaler(tmp_path / "model.safetensors"), scene(6, 20, 28)
    descriptor = ModelLoader().load_from_file(path)
    expected = descriptor(clip.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    for model in (path, str(path), load_model(path), load_upscaler(path), descriptor):
        torch.testing.assert_close(upscaled(clip, 4, model=model, steadiness=0), expected)


def test_frames_are_the_same_from_wherever_they_are_pulled_and_keys_tell_settings_apart(tmp_path):
    path, video = tiny.save_upscaler(tmp_path / "m.safetensors"), Video.from_batch(scene(60, 8, 12))
    results = [upscale(video, 1.5, model=path, steadiness=s) for s in (None, 0, 1)]
    assert len({result.fingerprint() for result in results}) == 3
    frames = list(results[0].frames())
    torch.testing.assert_close(list(results[0].frames(30)), frames[30:], rtol=0, atol=0)


def test_a_model_that_cannot_serve_is_refused():
    with pytest.raises(DamvsrError, match="works on RGB"):
        upscaled(scene(1), model=flickering(channels=1))
    with pytest.raises(DamvsrError, match="cannot run in bf16"):
        upscaled(scene(1), precision="bf16")
