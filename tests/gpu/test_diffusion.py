"""DAM-VSR at full model size: on a card with seeded weights, and on fake CUDA tensors."""

import pytest
import restore as full_size
import torch
from footage import psnr

from damvsr import PRESETS, Host
from damvsr.damvsr_core.sampling.budget import USABLE

pytestmark = pytest.mark.gpu
needs_a_card = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@pytest.mark.parametrize(
    ("preset", "options"),
    [*((name, {}) for name in PRESETS), ("accelerated", {"any_base": True, "fused": False})],
)
def test_a_clip_stays_on_its_device_and_within_its_plan_on_fake_tensors(preset, options):
    engine, peak = full_size.traced(preset, 12, **options)
    assert 0.8 * engine.planned_bytes < peak <= engine.planned_bytes <= USABLE * 12e9


@needs_a_card
@pytest.mark.parametrize("preset", ["real-world", "edit"])
def test_a_card_gives_the_frames_of_the_cpu(preset):
    ours, theirs = (
        full_size.run(preset, Host(device), (128, 64), 3, 2)[0].to_batch()
        for device in ("cuda", "cpu")
    )
    assert psnr(ours, theirs) > psnr(theirs.mean().expand_as(theirs), theirs) + 15


@needs_a_card
@pytest.mark.parametrize("preset", ["real-world", "edit"])
def test_a_clip_of_1080p_stays_within_its_plan_on_a_card(preset):
    _, found = full_size.run(preset, Host("cuda"), (1920, 1080), 14, 2)
    print(f"{preset} in 2 steps on {torch.cuda.get_device_name()}: {found}")
    assert found.peak_bytes <= found.planned_bytes / USABLE
