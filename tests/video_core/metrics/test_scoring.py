import math
import weakref
from dataclasses import replace

import pytest
import torch
from footage import scene
from torch.nn import functional as F

from damvsr import DamvsrError, Video
from damvsr.video_core.metrics.scoring import Scores, evaluate
from damvsr.video_core.metrics.steadiness import Motion
from damvsr.video_core.ops.downscale import to_8_bits
from damvsr.video_core.ops.flow import LucasKanade

TRUTH = to_8_bits(scene(6, speed=(1, 2)) * 0.8)
NOISE = torch.randn(TRUTH.shape, generator=torch.Generator().manual_seed(0))


def score(result, truth=TRUTH, **options):
    return evaluate(Video.from_batch(result), Video.from_batch(truth), **options)


@pytest.mark.parametrize("protocol", ["realvsr", "vid4"])
def test_psnr_and_ssim_are_scikit_images(protocol):
    pytest.importorskip("skimage")
    from skimage.color import rgb2ycbcr
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    result, is_luma = to_8_bits(TRUTH + 0.04 * NOISE), protocol == "vid4"
    pairs = [
        [rgb2ycbcr(x.numpy())[..., :1] / 255 if is_luma else x.numpy() for x in pair]
        for pair in zip(result, TRUTH, strict=True)
    ]
    options = {"gaussian_weights": True, "use_sample_covariance": not is_luma, "channel_axis": 2}
    assert score(result, protocol=protocol, metrics=["psnr", "ssim"]).values == pytest.approx(
        {
            "psnr": sum(peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs) / 6,
            "ssim": sum(structural_similarity(*pair, data_range=1, **options) for pair in pairs)
            / 6,
        },
        rel=2e-5,
    )


def test_flicker_is_the_change_in_the_error_and_not_the_motion():
    steady = score(TRUTH + 10 / 255).values
    blinking = score(TRUTH + torch.arange(6).view(-1, 1, 1, 1) % 2 * 10 / 255).values
    assert steady["flicker"] < 1e-4
    assert steady["ewarp"] < 1000 * TRUTH.diff(dim=0).square().mean() / 50
    assert blinking["flicker"] == pytest.approx(1000 * (10 / 255) ** 2, rel=0.01)


def test_blur_lowers_e_warp_but_is_not_rewarded_by_flicker():
    grainy = to_8_bits(TRUTH + 0.01 * NOISE)
    blurred = F.avg_pool2d(grainy.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False)
    values = score(blurred.permute(0, 2, 3, 1), grainy).values
    assert values["ewarp"] < values["ewarp-truth"]
    assert values["flicker"] > score(grainy, grainy).values["flicker"] == 0


def test_what_is_uncovered_is_masked():
    def flow(current, neighbour):
        """The right half moves 4 pixels to the right."""
        field = torch.zeros(1, 2, 8, 32)
        if current[0, 0, 0, 0] > 0:
            field[:, 0, :, 20:] = -4
        else:
            field[:, 0, :, 16:] = 4
        return field

    previous, marked = torch.zeros(2, 3, 8, 32)
    marked[0, 0, 0] = 1
    visible = Motion.between(previous, marked, flow).visible[0]
    assert (visible == 0).nonzero().flatten().tolist() == [16, 17, 18, 19]
    entering = Motion.between(*TRUTH[:2].permute(0, 3, 1, 2), LucasKanade()).visible
    assert not entering[:, -1].any() and entering.mean() > 0.5


def test_a_cut_is_not_flicker():
    still = TRUTH[:1].expand(3, -1, -1, -1)
    video = replace(Video.from_batch(torch.cat([still, still + 0.1])), cuts=(3,))
    assert evaluate(video, metrics=["ewarp"]).values["ewarp"] < 1e-6
    assert evaluate(replace(video, cuts=()), metrics=["ewarp"]).values["ewarp"] > 1


def test_what_cannot_be_measured_is_skipped_by_name():
    one = TRUTH[:1, :8, :8]
    scores = score(one, one, metrics=["psnr", "ssim", "flicker"])
    assert scores.values == {"psnr": 100} and scores.skipped.keys() == {"ssim", "flicker"}
    assert "PSNR is skipped: it needs a truth." in str(
        evaluate(Video.from_batch(one), metrics=["psnr"])
    )
    mean = Scores.mean([scores, Scores({"psnr": 20, "ssim": 0.5})])
    assert mean.values == {"psnr": 60} and "ssim" in mean.skipped


def doubled(frames):
    planes = F.interpolate(frames.permute(0, 3, 1, 2), scale_factor=2, mode="bicubic")
    return planes.permute(0, 2, 3, 1).clamp(0, 1)


def test_one_wrecked_patch_of_one_frame_is_found_without_a_truth():
    plain, wrecked = doubled(TRUTH), doubled(TRUTH)
    wrecked[4, 32:48:2, 32:48] = 1  # streaks, which a downscale would hide in part
    good, bad = (
        evaluate(Video.from_batch(each), source=Video.from_batch(TRUTH))
        for each in (plain, wrecked)
    )
    assert good.values["stray"] < 3 and good.values["pulse"] < 3
    assert bad.values["stray"] > 60 and bad.values["pulse"] > 50
    assert [value > 3 for value in bad.frames["stray"]] == [index == 4 for index in range(6)]
    assert f"Stray: {bad.values['stray']:.2f} at frame 4" in str(bad)
    assert Scores.mean([good, bad]).values["stray"] == bad.values["stray"]


def test_a_change_of_sharpness_is_no_pulse_at_a_cut_or_where_the_source_has_it():
    source = torch.cat([TRUTH[:3], TRUTH[3:] / 2])
    result = replace(Video.from_batch(doubled(source)), cuts=())

    def pulse(video, **options):
        return evaluate(video, metrics=["pulse"], **options).values["pulse"]

    assert pulse(result) > 10
    assert pulse(replace(result, cuts=(3,))) < 5
    assert pulse(result, source=replace(Video.from_batch(source), cuts=())) < 5
    assert evaluate(result).skipped["stray"] == "it needs the source"
    with pytest.raises(DamvsrError, match="6 frames, but its source has 5"):
        pulse(result, source=Video.from_batch(source[:5]))


def test_videos_that_differ_in_shape_are_refused():
    with pytest.raises(DamvsrError, match="5 frames of 64x48, but the truth has 6"):
        score(TRUTH[1:])


def test_no_more_frames_are_held_as_the_video_goes_on():
    held, counts = weakref.WeakValueDictionary(), []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *call):
            result = super().__torch_function__(*call)
            if isinstance(result, cls):
                held[id(result)] = result
            return result

    def read(start):
        for _ in range(40):
            counts.append(len(held))
            yield TRUTH[0, :16, :16].permute(2, 0, 1).clone().as_subclass(Watched)

    video = replace(Video.from_batch(TRUTH[:1, :16, :16].expand(40, -1, -1, -1)), read=read)
    assert math.isfinite(evaluate(video, metrics=["ewarp"]).values["ewarp"])
    assert 0 < counts[-1] <= counts[5]
