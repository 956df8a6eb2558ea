from dataclasses import replace

import pytest
import torch
from footage import EXAMPLE, psnr, scene
from seeded import compact_file
from torch.nn import functional as F

from damvsr import Video, load_model, read_video, upscale
from damvsr.eavsr_core.checkpoint import from_state_dict
from damvsr.eavsr_core.networks.eavsr.network import Network

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def picture():
    return read_video(EXAMPLE, duration=0.04).to_batch()[:1]


@pytest.mark.parametrize("model", ["default", "faithful", "compact"])
@pytest.mark.parametrize("scale", [2, 4])
def test_a_still_scene_does_not_move_within_or_between_windows(picture, scale, model):
    model = load_model(compact_file(scale)) if model == "compact" else model
    held = Video.from_batch(picture[:, 60:84, 100:132].expand(70, -1, -1, -1))
    result = upscale(held, scale, model=model).to_batch()
    assert (result - result[0]).abs().max() < 0.01 / 255


def test_a_background_holds_still_while_what_moves_gains_as_before(picture, inference):
    frames = [picture[0, 60:108, 100:196].clone() for _ in range(8)]
    for time, frame in enumerate(frames):
        frame[:, 48:] = picture[0, 20 + time : 68 + time, 200:248]
    clip = torch.stack(frames).permute(0, 3, 1, 2)[None]
    weights = load_model(compact_file(2)).state_dict()
    del weights["holds_still"]
    held, free = (
        network(clip)[0] for network in (load_model(compact_file(2)), from_state_dict(weights))
    )
    assert held[..., :48].std(0).max() < 0.01 / 255 < 0.5 / 255 < free[..., :48].std(0).max()
    assert psnr(held[..., 128:], free[..., 128:]) > 60


def test_edges_are_not_dragged_into_a_background_whose_light_changes(inference):
    """Such as water behind a dark post. The flow there is nonsense."""
    light = torch.rand(8, 1, 3, 3, generator=torch.Generator().manual_seed(0))
    clip = 0.7 + 0.15 * F.interpolate(light, (64, 64), mode="bicubic").repeat(1, 3, 1, 1)
    clip[..., :20] = clip[..., :20, :] = 0.05
    weights = load_model(compact_file(4)).state_dict()
    del weights["drops_tears"]
    kept, dropped = (
        network(clip[None])[0, ..., 100:240, 100:240].diff(n=2).abs().max()
        for network in (from_state_dict(weights), load_model(compact_file(4)))
    )
    assert dropped < 3 / 255 < 10 / 255 < kept


@pytest.mark.parametrize("limit", [0, 1.5])
def test_a_limited_state_cannot_grow_whatever_the_weights(limit, inference):
    architecture = replace(load_model(compact_file(2)).architecture, state_limit=limit)
    network = Network(architecture)
    for weight in network.backbone.parameters():
        weight.copy_(0.06 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)))
    result = network(scene(20, 24, 32).permute(0, 3, 1, 2)[None])
    assert (result.abs().max() < 10) == bool(limit)
