import tempfile
import weakref
from dataclasses import replace

import pytest
import torch
from footage import EXAMPLE, psnr, scene
from torch.nn import functional as F

from damvsr import DamvsrError, Host, Video, read_video
from damvsr.damvsr_core.keyframes.plan import plan_keyframes
from damvsr.damvsr_core.keyframes.references import make_references
from damvsr.damvsr_core.propagation import tracking
from damvsr.damvsr_core.propagation.propagate import propagate_over

pytestmark = pytest.mark.slow

PAINT = torch.tensor([1.0, 0.0, 1.0])


def video_of(clip, cuts=()):
    return replace(Video.from_batch(clip), cuts=cuts)


def painted(frame, top=18, left=26, side=12):
    frame = frame.clone()
    frame[top : top + side, left : left + side, :3] = PAINT
    return frame


def edited(video, pictures, **settings):
    return propagate_over(make_references(plan_keyframes(video, 1), pictures), **settings)


def paint_in(result, clip):
    return (result - clip).norm(dim=-1) > 0.5 * (PAINT - clip).norm(dim=-1)


def centre(mask):
    return mask.nonzero().float().mean(0)


def resized(clip, scale):
    planes = clip.permute(0, 3, 1, 2)
    planes = F.interpolate(planes, scale_factor=scale, mode="bicubic", antialias=True)
    return planes.permute(0, 2, 3, 1).clamp(0, 1)


class Oracle:
    """An enhancer that knows the answer."""

    cache_key = "oracle"

    def __init__(self, truth):
        self.truth, self.asked = truth, []

    def enhance(self, index, frame, host):
        self.asked.append(index)
        return self.truth[index].permute(2, 0, 1)


def enhanced(video, enhancer, scale, spacing=None, **settings):
    plan = plan_keyframes(video, scale, spacing=spacing)
    return propagate_over(make_references(plan, None, enhancer), **settings)


def crossed(frames, speed=3):
    """Something darker passes over a still scene. Also where it is."""
    clip, passer = scene(frames, 64, 96, speed=(0, 0)), scene(1, 64, 20, seed=5)[0] * 0.4
    covered = torch.zeros(frames, 64, 96, dtype=torch.bool)
    for index in range(frames):
        columns = slice(speed * index + 4, speed * index + 24)
        clip[index, :, columns], covered[index, :, columns] = passer, True
    return clip, covered


def noisy(clip, deviation):
    noise = torch.randn(clip.shape, generator=torch.Generator().manual_seed(0))
    return (clip + deviation * noise).clamp(0, 1)


def test_a_mark_follows_its_surface_both_ways(device):
    clip = scene(61)
    result = edited(video_of(clip), {30: painted(clip[30])}, host=Host(device)).to_batch()
    assert torch.equal(result[30], painted(clip[30]))
    for index, mark in enumerate(paint_in(result, clip)):
        expected = torch.tensor([23.5, 31.5]) - (index - 30) * torch.tensor([0.3, 0.7])
        assert (centre(mark) - expected).norm() < 0.8
        assert 120 < mark.sum() < 170


@pytest.mark.parametrize("order", [1, -1])
def test_a_mark_hides_behind_what_passes_and_comes_back(order):
    clip, covered = crossed(22)
    picture = painted(clip[0], 26, 40)
    mark = paint_in(picture, clip[0])
    clip, covered = (x[range(22)[::order],] for x in (clip, covered))
    first, last = (0, 21)[::order]
    found = paint_in(edited(video_of(clip), {first: picture}).to_batch(), clip)
    assert not (mark & ~covered).any((1, 2)).all()
    assert (found & covered).sum() < 0.02 * (mark & covered).sum()
    assert (found & ~mark).sum((1, 2)).max() < 15
    assert (found[last] & mark).sum() > 0.9 * mark.sum()


def test_a_mark_on_a_plain_surface_stays_while_a_shadow_passes():
    rows, columns = torch.meshgrid(torch.arange(96), torch.arange(160), indexing="ij")
    centres = 30 + 4 * torch.arange(20).view(-1, 1, 1)
    shadow = 1 - 0.3 * (-((columns - centres) ** 2 + (rows - 60) ** 2) / 500).exp()
    clip = 0.8 * shadow[..., None].repeat(1, 1, 1, 3)
    clip[:, :24] = scene(1, 24, 160)
    picture = painted(clip[0], 54, 64)
    found = paint_in(edited(video_of(clip), {0: picture}).to_batch(), clip)
    assert (found != found[0]).sum((1, 2)).max() < 0.2 * found[0].sum()


GRADES = {
    "sepia": lambda x: x.mean(-1, keepdim=True) * torch.tensor([1, 0.8, 0.55]),
    "curves": lambda x: x ** torch.tensor([0.6, 1, 1.8]),
}


@pytest.mark.parametrize("grade", GRADES.values(), ids=GRADES)
def test_a_recolouring_reaches_what_tracking_cannot_and_paint_on_it_does_not(grade, device):
    clip, _ = crossed(12, speed=6)
    clip[8:] = clip[8:].flip(1, 2)
    result = edited(video_of(clip), {0: painted(grade(clip[0]), 4, 80)}, host=Host(device))
    first, *_, last = result.to_batch()
    assert psnr(first, grade(clip[0])) < 30 and psnr(last, grade(clip[-1])) > 35


def test_a_recoloured_half_leaves_the_other_half_alone():
    clip = scene(4, 48, 96, speed=(0, 0))
    picture = torch.cat([GRADES["sepia"](clip[0, :, :48]), clip[0, :, 48:]], 1)
    clip[2:] = scene(2, 48, 96, speed=(0, 0)).flip(1, 2)
    result = edited(video_of(clip), {0: picture}).to_batch()
    assert psnr(result[1], picture) > 50 and psnr(result[3, :, 72:], clip[3, :, 72:]) > 40


def test_frames_between_keyframes_are_as_clean_as_the_upscaler_makes_those(device):
    truth = scene(14, 96, 128, speed=(0, 0))
    truth[:, 32:] = 0.5
    small, pictures = noisy(resized(truth, 1 / 2), 0.03), noisy(truth, 0.002)
    result = enhanced(video_of(small), Oracle(pictures), 2, host=Host(device)).to_batch()
    levels = result[:, 48:].diff(dim=2).std((1, 2, 3))
    assert levels.max() < 1.2 * levels[[0, -1]].max()
    assert levels.max() < 0.2 * resized(small, 2)[:, 48:].diff(dim=2).std()


def test_paint_leaves_the_grain_around_it_as_it_is():
    clip = noisy(scene(4, speed=(0, 0)), 0.02)
    result = edited(video_of(clip), {0: painted(clip[0])}).to_batch()
    assert torch.equal(result[:, :, 48:], clip[:, :, 48:])


def test_where_an_edit_is_lost_is_said(caplog):
    caplog.set_level("INFO", "damvsr")
    clip = scene(12, 96, 128, speed=(0, 0))
    clip[6:, 14:34, 22:42] = torch.tensor([0.1, 0.9, 0.1])
    edited(video_of(clip), {0: painted(clip[0])}).to_batch()
    assert "edit on frame 0 is hidden or lost in frames 6 to 11: " in caplog.text


def test_an_edit_that_holds_or_leaves_the_picture_is_not_reported(caplog):
    caplog.set_level("INFO", "damvsr")
    clip = scene(16, speed=(0, 2))
    for picture in (painted(clip[0], left=2), GRADES["sepia"](clip[0])):
        edited(video_of(clip), {0: picture}).to_batch()
    assert not caplog.messages


@pytest.mark.parametrize(("spacing", "asked"), [(1, [0, 1, 2, 3]), (5, [0, 5, 10]), (35, [0, 35])])
def test_the_spacing_decides_which_frames_are_upscaled(spacing, asked):
    truth = scene(asked[-1] + 1, 32, 48, speed=(0.1, 0.1))
    video, oracle = video_of(resized(truth, 1 / 2)), Oracle(truth)
    result = enhanced(video, oracle, 2, spacing)
    assert psnr(result.to_batch(), truth) > 35 and oracle.asked == asked
    assert result.fingerprint() != enhanced(video, oracle, 2).fingerprint()


def test_a_mark_dims_with_its_surface():
    clip = scene(8, speed=(0, 0)) * torch.linspace(1, 0.6, 8).view(-1, 1, 1, 1)
    result = edited(video_of(clip), {0: painted(clip[0])}).to_batch()
    assert psnr(result[-1], 0.6 * painted(clip[0])) > 35


def test_one_edit_fades_into_the_next():
    clip = scene(31, 24, 32, speed=(0, 0)) * 0.5
    result = edited(video_of(clip), {0: clip[0] + 0.2, 30: clip[30]}).to_batch()
    lift = (result - clip).mean((1, 2, 3))
    assert torch.allclose(lift, torch.linspace(0.2, 0, 31), atol=0.01)


def test_keyframe_detail_reaches_the_frames_between(device):
    truth = scene(27, 96, 128, speed=(0.6, 1.4))
    small, oracle = resized(truth, 1 / 4), Oracle(truth)
    result = enhanced(video_of(small), oracle, 4, host=Host(device)).to_batch()
    assert oracle.asked == [0, 13, 26]
    assert psnr(result[6], truth[6]) > psnr(resized(small, 4)[6], truth[6]) + 5


def test_the_base_shows_where_no_reference_does():
    clip = scene(8, 24, 32)
    clip[3:6] = torch.rand(3, 24, 32, 3, generator=torch.Generator().manual_seed(0)).round()
    base = scene(8, 48, 64, seed=1)
    references = make_references(plan_keyframes(video_of(clip), 2), {0: painted(base[0])})
    result = propagate_over(references, video_of(base)).to_batch()
    assert paint_in(result, base)[2].sum() > 100
    assert torch.equal(result[3:], base[3:])


def test_nothing_crosses_a_cut():
    clip = scene(10, speed=(0, 0))
    result = edited(video_of(clip, cuts=(3, 4, 7)), {5: painted(clip[5])}).to_batch()
    changed = [not torch.equal(*pair) for pair in zip(result, clip, strict=True)]
    assert changed == [4 <= index < 7 for index in range(10)]


@pytest.mark.parametrize("edits", [(), (0,), (33,), (2, 31), (34, 35, 37)])
def test_any_start_gives_the_same_frames(edits):
    clip = scene(38, 16, 20, speed=(0.1, 0.1))
    video = edited(video_of(clip, cuts=(34, 35)), {n: 1 - clip[n] for n in edits})
    whole = list(video.frames())
    assert len(whole) == 38
    for start in (2, 13, 20, 33, 34, 36):
        assert torch.equal(next(video.frames(start)), whole[start])
    assert torch.equal(torch.stack(list(video.frames(17))), torch.stack(whole[17:]))
    assert not list(video.frames(38))


def test_resuming_draws_only_the_keyframes_it_needs():
    truth = scene(40, 32, 32)
    oracle = Oracle(truth)
    next(enhanced(video_of(resized(truth, 1 / 2)), oracle, 2).frames(27))
    assert oracle.asked == [26, 39]


def test_a_distant_edit_costs_no_more_memory_and_work_grows_in_step(monkeypatch):
    alive, counts = weakref.WeakSet(), []
    advance = tracking.Tracker.advance

    def counted(*arguments):
        track = advance(*arguments)
        alive.add(track.flow)
        counts.append(len(alive))
        return track

    def read(start):
        for _ in range(start, length):
            alive.add(frame := still.permute(2, 0, 1).clone())
            yield frame

    monkeypatch.setattr(tracking.Tracker, "advance", counted)
    still, peaks = scene(1, 8, 8)[0], []
    for length in (53, 131):
        counts.clear()
        video = replace(video_of(still.expand(length, -1, -1, -1)), read=read)
        result = edited(video, {length - 1: 1 - still}).to_batch()
        assert psnr(result[0], 1 - still) > 40
        assert len(counts) <= 2 * length
        peaks.append(max(counts))
    assert peaks[1] <= peaks[0]


def test_a_full_temporary_folder_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    clip = scene(20, 16, 16, speed=(0, 0))
    with pytest.raises(DamvsrError, match="temporary folder"):
        next(edited(video_of(clip), {19: clip[19]}).frames())


def test_large_frames_are_tracked_smaller(monkeypatch):
    monkeypatch.setattr(tracking, "MOST_PIXELS", 32 * 24)
    clip = scene(8)
    mark = paint_in(edited(video_of(clip), {0: painted(clip[0])}).to_batch(), clip)[7]
    assert (centre(mark) - torch.tensor([23.5 - 2.1, 31.5 - 4.9])).norm() < 0.5


@pytest.mark.parametrize("size", [(1, 1), (2, 37), (19, 3)])
def test_tiny_frames(size):
    truth = scene(4, *(2 * side for side in size), speed=(0, 0))
    result = enhanced(video_of(resized(truth, 1 / 2)), Oracle(truth), 2).to_batch()
    assert psnr(result, truth) > 40


def test_alpha_is_the_sources():
    clip = torch.cat([scene(5), scene(5, seed=1)[..., :1]], -1)
    result = edited(video_of(clip), {2: painted(clip[2])}).to_batch()
    assert torch.equal(result[..., 3], clip[..., 3])
    assert paint_in(result[..., :3], clip[..., :3]).any((1, 2)).all()


def test_it_is_lazy_and_keeps_audio_and_timing():
    video = replace(read_video(EXAMPLE), read=None)
    result = enhanced(video, Oracle(None), 2)
    assert (result.width, result.height) == (2 * video.width, 2 * video.height)
    assert (result.timeline, result.tracks) == (video.timeline, video.tracks)


def test_the_cache_key_follows_the_edit_its_place_and_the_base():
    clip = scene(4)
    video, picture = video_of(clip), painted(clip[0])
    results = [
        edited(video, {0: picture}),
        edited(video, {3: picture}),
        edited(video, {0: clip[0]}),
        edited(video, {0: picture}, base=video_of(1 - clip)),
        edited(video, {0: picture}, base=video_of(clip / 2)),
        edited(video_of(1 - clip), {0: picture}),
    ]
    assert len({result.fingerprint() for result in results}) == len(results)
    assert edited(video, {0: picture.clone()}).fingerprint() == results[0].fingerprint()


def test_the_search_for_a_distant_edit_can_be_cancelled():
    class Impatient(Host):
        pulses = 0

        def pulse(self, ahead=0):
            self.pulses += 1
            if self.pulses == 20:
                raise InterruptedError

    clip = scene(40, 16, 16, speed=(0, 0))
    with pytest.raises(InterruptedError):
        next(edited(video_of(clip), {39: clip[39]}, host=Impatient()).frames())


@pytest.mark.parametrize(
    ("shape", "words"), [((3, 48, 64), "3 frames of 64x48"), ((4, 24, 32), "4 frames of 32x24")]
)
def test_a_base_of_another_size_or_length_is_refused(shape, words):
    with pytest.raises(DamvsrError, match=f"{words}.*4 frames of 64x48"):
        edited(video_of(scene(4)), {}, base=video_of(scene(*shape)))
