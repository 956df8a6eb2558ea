from statistics import fmean

import numpy as np
import pytest
import torch
from footage import scene
from scipy import ndimage
from torch.nn import functional as F

from damvsr import Video, evaluate
from damvsr.video_core.metrics.sharpness import compute_acutance, compute_speckle
from damvsr.video_core.ops.downscale import to_8_bits

LUMA_RANGE = 219
SOURCE = to_8_bits(scene(3, 24, 32)).permute(0, 3, 1, 2)
BASELINES = to_8_bits(F.interpolate(SOURCE, scale_factor=4, mode="bicubic", antialias=True))
NOISE = torch.randn(BASELINES.shape, generator=torch.Generator().manual_seed(0))
RESULTS = to_8_bits(1.2 * BASELINES - 0.1 + 0.01 * NOISE)


def compute_reference_metrics(result, baseline):
    """The documented definitions, in SciPy and float64."""

    def blur(luma):
        return ndimage.convolve(luma, np.outer([1, 2, 1], [1, 2, 1]) / 16, mode="nearest")

    bt601_weights = [65.481, 128.553, 24.966]
    lumas = [16 + np.tensordot(bt601_weights, x.double().numpy(), 1) for x in (result, baseline)]
    gradients = [np.hypot(*np.gradient(blur(luma))) for luma in lumas]
    strengths = [np.sort(x, None)[-(x.size // 50) :].mean() for x in gradients]
    activity = ndimage.maximum_filter(gradients[1], 9)
    residual = (lumas[0] - blur(lumas[0]))[activity <= np.quantile(activity, 0.5, method="lower")]
    return strengths[0] / strengths[1], np.sqrt(np.mean(residual**2))


def make_video(frames):
    return Video.from_batch(frames.permute(0, 2, 3, 1))


def make_edge(ramp_width):
    return ((torch.arange(100) - 50) / ramp_width).clamp(0, 1).expand(3, 64, -1) / 2 + 0.25


def test_evaluate_averages_the_documented_definitions_over_frames():
    acutances, speckles = zip(*map(compute_reference_metrics, RESULTS, BASELINES), strict=True)
    values = evaluate(make_video(RESULTS), source=make_video(SOURCE)).values
    assert values["acutance"] == pytest.approx(fmean(acutances), rel=1e-3)
    assert values["speckle"] == pytest.approx(fmean(speckles), rel=1e-3)


def test_acutance_is_the_ratio_of_edge_slopes():
    assert compute_acutance(make_edge(8), make_edge(24)) == pytest.approx(3, rel=1e-4)
    assert compute_acutance(make_edge(24), make_edge(24)) == 1


def test_speckle_measures_a_mesh_in_flat_areas_and_ignores_edges():
    checkerboard = (torch.arange(64)[:, None] + torch.arange(100)) % 2 * 2 - 1
    with_mesh = make_edge(8) + checkerboard * 2 / LUMA_RANGE
    assert compute_speckle(with_mesh, make_edge(8)) == pytest.approx(2, rel=0.03)
    assert compute_speckle(make_edge(1), make_edge(8)) < 1e-4


@pytest.mark.parametrize("level", [0, 0.3, 1])
@pytest.mark.parametrize("size", [2, 40])
def test_flat_frames_have_acutance_1_and_speckle_0(level, size):
    frame = torch.full((3, size, size), float(level))
    assert compute_acutance(frame, frame) == 1
    assert compute_speckle(frame, frame) < 1e-4


def test_quantization_error_over_a_black_baseline_is_no_edge():
    result = (NOISE[0] > 2) / 255
    assert compute_acutance(result, torch.zeros_like(result)) == 1
    assert 0 < compute_speckle(result, torch.zeros_like(result)) < 0.5


def test_frames_of_one_row_are_skipped():
    video = make_video(SOURCE[:, :, :1])
    scores = evaluate(video, source=video, metrics=["acutance", "speckle"])
    assert set(scores.skipped.values()) == {"it needs frames at least 2 pixels a side"}
    assert not scores.values
