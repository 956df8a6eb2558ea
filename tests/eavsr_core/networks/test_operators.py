from unittest.mock import patch

import pytest
import torch
from footage import scene
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from damvsr.eavsr_core.networks import convolution
from damvsr.eavsr_core.networks.convolution import _winograd, convolve
from damvsr.eavsr_core.networks.subpixels import warp_subpixels
from damvsr.video_core.ops.flow import LucasKanade
from damvsr.video_core.ops.warp import warp


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@settings(max_examples=16)
@given(
    st.integers(1, 2),
    st.integers(16, 130),
    st.integers(0, 200),
    st.sampled_from([1, 3, 5, 7]),
    st.sampled_from([0, 0.1, 1.0]),
    st.booleans(),
)
def test_the_fast_convolution_is_a_convolution(count, height, extra, size, slope, biased):
    x = normal(count, 48, height, 4096 // height + 1 + extra)
    weight, bias = normal(56, 48, size, size) / (7 * size), normal(56) if biased else None
    with torch.no_grad(), patch.object(convolution, "_winograd", wraps=_winograd) as winograd:
        result = convolve(x, weight, bias, float(slope))
    assert winograd.called == (size > 1)
    expected = F.leaky_relu(F.conv2d(x, weight, bias, padding=size // 2), slope)
    torch.testing.assert_close(result, expected, rtol=0, atol=5e-5)


@settings(max_examples=30)
@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([0, 0.4, 5, 1e12]))
def test_both_ways_of_warping_agree(height, width, reach):
    image, flow = normal(2, 16, height, width), reach * normal(2, 2, height, width, seed=1)
    with torch.no_grad():
        gathered = warp(image, flow)
    torch.testing.assert_close(gathered, warp(image, flow), rtol=0, atol=5e-5)


def test_a_quarter_pixel_moves_the_fine_state_by_one_whole_sample():
    fine = normal(2, 2, 24, 32)
    flow = torch.tensor([0.25, -0.5]).view(1, 2, 1, 1).expand(2, 2, 6, 8)
    moved = F.pixel_shuffle(warp_subpixels(F.pixel_unshuffle(fine, 4), flow, 4), 4)
    torch.testing.assert_close(moved[..., 2:, :-1], fine[..., :-2, 1:], rtol=0, atol=5e-5)


@settings(max_examples=30)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(2, 4), st.sampled_from([0, 0.4, 5, 1e12]))
def test_warping_phases_is_warping_their_image_up_to_its_edges(height, width, factor, reach):
    fine = normal(2, 3, height * factor, width * factor).requires_grad_()
    flow = reach * normal(2, 2, height, width, seed=1)
    moved = F.pixel_shuffle(warp_subpixels(F.pixel_unshuffle(fine, factor), flow, factor), factor)
    expected = warp(fine, factor * F.interpolate(flow, scale_factor=factor))
    torch.testing.assert_close(moved, expected, rtol=0, atol=5e-5)
    slopes = (torch.autograd.grad(each.square().sum(), fine)[0] for each in (moved, expected))
    torch.testing.assert_close(*slopes, rtol=0, atol=5e-4)


@pytest.mark.parametrize("speed", [(0, 0), (0.3, -0.2), (-2.5, 6)])
def test_lucas_kanade_finds_a_drift(speed):
    earlier, later = scene(2, 128, 160, speed=speed).permute(0, 3, 1, 2).split(1)
    flow = LucasKanade()(later, earlier)[0, :, 16:-16, 16:-16]
    assert (flow - torch.tensor(speed[::-1]).view(2, 1, 1)).norm(dim=0).median() < 0.1
