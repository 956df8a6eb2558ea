import pytest
import torch
from footage import EXAMPLE

from damvsr import read_video
from damvsr.eavsr_core.training.sharpening import (
    compute_edge_mask,
    estimate_softness,
    remove_faint_detail,
    sharpen_edges,
)
from damvsr.video_core.ops.blur import gaussian_blur
from damvsr.video_core.ops.downscale import downscale

SCALES = pytest.mark.parametrize("scale", [2, 4])


def make_noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def make_edge(contrast):
    return (0.2 + contrast * torch.sigmoid(torch.arange(32) - 15.5)).expand(1, 3, 32, 32)


@SCALES
def test_softness_grows_with_blur_and_ignores_noise(scale):
    truth = read_video(EXAMPLE, duration=0.08).to_batch()[:, :176].permute(0, 3, 1, 2)
    clean = downscale(truth, scale)
    blurred = [gaussian_blur(clean, (sigma, sigma), (3, 3)) for sigma in (0.5, 1)]
    inputs = torch.stack([clean, clean + 0.02 * make_noise(*clean.shape), *blurred])
    unchanged, noisy, soft, softer = estimate_softness(inputs, truth.expand(4, -1, -1, -1, -1))
    assert unchanged < 0.001 and noisy < 0.03 and 0.2 < soft < softer - 0.2


@SCALES
def test_sharpening_steepens_an_edge_without_overshoot(scale):
    edge = make_edge(0.6)
    result = sharpen_edges(edge, torch.tensor(3.0), scale)
    assert result.diff().max() > 1.5 * edge.diff().max()
    assert edge.min() <= result.min() and result.max() <= edge.max()
    assert torch.equal(sharpen_edges(edge, torch.tensor(0.0), scale), edge)


@SCALES
def test_sharpening_leaves_texture_that_has_no_direction(scale):
    texture = 0.5 + gaussian_blur(make_noise(1, 1, 64, 64), (1, 1), (3, 3)).expand(1, 3, 64, 64) / 3
    assert (
        compute_edge_mask(texture).mean()
        < 0.2
        < 0.9
        < compute_edge_mask(make_edge(0.6))[0, 0, 8, 16]
    )
    assert sharpen_edges(texture, torch.tensor(1.0), scale).std() < 1.1 * texture.std()


@SCALES
def test_sharpening_leaves_faint_shading(scale):
    shading = make_edge(3 / 255)
    assert (
        sharpen_edges(shading, torch.tensor(3.0), scale).diff().max() < 1.1 * shading.diff().max()
    )


@SCALES
def test_denoising_removes_faint_grain_and_keeps_strong_texture(scale):
    for levels, expected in ((0.5, pytest.approx(0.3, abs=0.2)), (20, pytest.approx(1, abs=0.03))):
        frames = 0.5 + levels / 255 * make_noise(1, 3, 32, 32)
        result = remove_faint_detail(frames, torch.tensor(1.5 / 255), scale)
        assert result.std() / frames.std() == expected
        torch.testing.assert_close(remove_faint_detail(frames, torch.tensor(0.0), scale), frames)
