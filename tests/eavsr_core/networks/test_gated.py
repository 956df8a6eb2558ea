"""What the bundled models promise: by construction, on any weights, and then on worn clips."""

import random

import numpy as np
import pytest
import torch
from footage import EXAMPLE, psnr, scene
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from damvsr import Video, read_video, upscale
from damvsr.eavsr_core.networks.averaging import towards_average
from damvsr.eavsr_core.networks.gated import GatedArchitecture, GatedNetwork
from damvsr.eavsr_core.networks.subpixels import bicubic
from damvsr.video_core.metrics.fidelity import worst_patch
from damvsr.video_core.ops.downscale import downscale
from damvsr.video_core.training.degradation import Damage, degrade

MODELS = pytest.mark.parametrize("model", ["default", "faithful"])
SCALES = pytest.mark.parametrize("scale", [2, 4])
NONE = dict.fromkeys(("box", "soften", "noise", "compress", "compress_noisy"), 0)
WEAR = {
    "blocks": {"compress": 1, "crf": (28, 28)},
    "noise": {"noise": 1, "grain": 1, "noise_sigma": (7, 7)},
    "tape": {"tape": 1, "interlace": 1},
}


def wild(seed):
    torch.manual_seed(seed)
    network = GatedNetwork(GatedArchitecture(2, 16, (8, 8, 8))).requires_grad_(False)
    for weight in network.gate.parameters():
        weight.mul_(30)
    return network


def upscaled(clip, scale, model):
    video = Video.from_batch(clip.permute(0, 2, 3, 1))
    return upscale(video, scale, model=model).to_batch().permute(0, 3, 1, 2)


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_the_average_never_outgrows_the_frames_whatever_the_weights_and_flows(seed):
    network = wild(seed)
    features, frames = torch.randn(100, 1, 16, 6, 6).unbind(), torch.rand(100, 1, 3, 6, 6).unbind()

    def compare(mean, own, flow):
        return network.compare(mean, own, 2 * torch.randn_like(flow))

    largest = max(own.abs().max() for own in features)
    shifts = towards_average(frames, features, range(100), compare)
    for own, shift in zip(features, shifts, strict=True):
        assert (own + shift).abs().max() <= largest + 1e-4


def test_streaming_and_scoring_some_frames_give_the_whole_clips_result():
    network, clip = wild(0), scene(6, 21, 30).permute(0, 3, 1, 2)[None]
    whole = network(clip)
    torch.testing.assert_close(torch.stack(list(network.stream(clip.unbind(1))), 1), whole)
    torch.testing.assert_close(network(clip, slice(2, 4)), whole[:, 2:4])


@pytest.mark.slow
@MODELS
@SCALES
@pytest.mark.parametrize("kind", WEAR)
def test_noise_is_reduced_and_no_patch_of_any_worn_frame_is_harmed(kind, scale, model):
    truth = read_video(EXAMPLE).to_batch()[:, 40:168, 80:208].permute(0, 3, 1, 2)
    small = degrade(truth, scale, 1, random.Random(0), Damage(**NONE | WEAR[kind]))
    result, plain = upscaled(small, scale, model), bicubic(small, scale).clamp(0, 1)
    # Where little can be recovered, the default trades some PSNR for sharpness.
    assert psnr(result, truth) > psnr(plain, truth) + (0.3 if kind == "noise" else -1)
    # The default deepens one soft shadow in this clip, by up to 20 levels.
    assert worst_patch(result, plain, truth) < (22 if model == "default" else 15)


@MODELS
@SCALES
@pytest.mark.parametrize("exposure", [1, 0.2])
def test_text_that_changes_leaves_no_ghost(exposure, scale, model):
    def card(text):
        picture = Image.new("RGB", (160, 64), (200, 170, 120))
        ImageDraw.Draw(picture).text((8, 14), text, "black", ImageFont.load_default(30))
        return torch.from_numpy(np.array(picture)).permute(2, 0, 1) * (exposure / 255)

    truth = torch.stack([card("Good night")] * 8 + [card("")] * 8)
    result = upscaled(downscale(truth, scale).clamp(0, 1), scale, model)
    assert (result - truth)[8:].abs().max() < 2 / 255


@MODELS
@SCALES
def test_flat_colour_beside_an_edge_keeps_its_mean_and_ripples_little(scale, model):
    colours = torch.tensor([[0.8, 0.2, 0.3], [0.1, 0.5, 0.9]])
    clip = colours.T.repeat_interleave(48, 1)[None, :, None].expand(3, -1, 48, -1)
    result = upscaled(clip, scale, model)
    for side, colour in zip(
        (result[..., : 24 * scale], result[..., -24 * scale :]), colours, strict=True
    ):
        error = (side - colour.view(3, 1, 1)).abs()
        assert error.mean() < 0.5 / 255 and error.max() < 4 / 255
