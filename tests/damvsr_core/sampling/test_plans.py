import math
import random
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from damvsr import DamvsrError, Tiling
from damvsr.damvsr_core.keyframes.plan import keyframes_in, parse_indices
from damvsr.damvsr_core.sampling.clips import plan_clips
from damvsr.damvsr_core.sampling.tiles import AREAS
from damvsr.video_core.ops.tiles import Blend, crop

AREA = 1024 * 576
shots = st.builds(lambda a, n: range(a, a + n), st.integers(0, 30), st.integers(1, 120))
anchors = st.sets(st.integers(0, 150), max_size=5)
frames = st.tuples(st.integers(1, 4200), st.integers(1, 4200))


@given(shots, anchors)
def test_keyframes_hold_a_shots_ends_and_anchors_at_most_13_apart(shot, anchors):
    keyframes = keyframes_in(shot, anchors)
    fixed = {shot[0], shot[-1], *(anchors & set(shot))}
    assert fixed <= set(keyframes) <= set(shot)
    for a, b in pairwise(keyframes):
        assert 0 < b - a <= 13
        assert b - a >= 7 or {a, b} <= fixed
    assert len(keyframes) - 1 == sum(math.ceil((b - a) / 13) for a, b in pairwise(sorted(fixed)))


def test_whole_strides_give_the_papers_clips():
    assert keyframes_in(range(40), ()) == [0, 13, 26, 39]
    assert keyframes_in(range(42), ()) == [0, 13, 26, 34, 41]
    assert keyframes_in(range(60), [30]) == [0, 8, 17, 30, 43, 51, 59]


@given(shots, anchors)
def test_every_clip_starts_from_an_edit_or_from_a_clip_nearer_to_one(shot, anchors):
    keyframes, edits = keyframes_in(shot, anchors), sorted(anchors & set(shot))
    clips = plan_clips(keyframes, edits, True)
    if not edits:
        assert not clips
        return
    assert {index for clip in clips for index in clip.frames} == set(shot)
    assert all(a.frames[-1] == b.frames[0] for a, b in pairwise(clips))
    assert sum(clip.two_way for clip in clips) == len(edits) - 1
    known = set(edits)
    for _ in clips:
        known |= {clip.end for clip in clips if clip.start in known and not clip.two_way}
    assert all(set(clip.referenced) <= known for clip in clips)
    for a, b in pairwise(edits):
        assert b - a > 13 or any((c.start, c.end, c.two_way) == (a, b, True) for c in clips)


@given(st.lists(st.integers(0, 10**6), unique=True), st.sampled_from([",", ", ", " ", ";", "\n"]))
def test_frame_numbers_are_read_however_they_are_listed(numbers, separator):
    assert parse_indices(separator.join(map(str, numbers))) == numbers
    assert parse_indices(str(numbers)) == numbers


@pytest.mark.parametrize("text", ["-1", "1.5", "first", "3-9", "²"])
def test_what_is_no_frame_number_is_named(text):
    with pytest.raises(DamvsrError, match=f"'{text}' is not a frame number"):
        parse_indices(f"0, {text}")


@settings(max_examples=40)
@given(frames, st.sampled_from(AREAS))
def test_cheapest_tiles_keep_to_their_area_and_overlap(frame, largest):
    grid = Tiling().grid(frame, AREA, largest)
    assert 0.6 * min(largest, 1) <= math.prod(grid.size) / AREA <= largest
    assert not any(side % 64 for side in grid.size)
    for axis, whole in enumerate(reversed(grid.canvas)):
        spans = sorted({tile[axis] for tile in grid.tiles}, key=lambda span: span.start)
        assert (spans[0].start, 8 * spans[-1].stop) == (0, whole)
        assert all(8 * (a.stop - b.start) >= 64 for a, b in pairwise(spans))


@pytest.mark.parametrize(
    ("frame", "largest", "size", "count"),
    [
        ((1920, 1080), 1.25, (1024, 576), 4),
        ((1024, 576), 1.25, (1024, 576), 1),
        ((1920, 1080), 0.8, (704, 576), 6),
        ((1280, 720), 1.25, (704, 768), 2),
    ],
)
def test_the_trained_shape_is_used_where_it_fits_and_costs_little_more(frame, largest, size, count):
    grid = Tiling().grid(frame, AREA, largest)
    assert (grid.size, len(grid.tiles)) == (size, count)
    assert Tiling(size=size).grid(frame, AREA, AREAS[0]) == grid  # so naming it finds its clips


@settings(max_examples=40)
@given(frames, st.sampled_from(["cheapest", "official"]), st.randoms(use_true_random=False))
def test_blended_tiles_give_back_the_whole(frame, layout, rng):
    grid = Tiling(layout).grid(frame, AREA, AREAS[0])
    whole = torch.rand(2, grid.canvas[1] // 8, grid.canvas[0] // 8)
    blend = Blend(whole.shape)
    for tile in grid.tiles_for_prediction(rng):
        assert crop(whole, tile).shape == (2, grid.size[1] // 8, grid.size[0] // 8)
        blend.add(tile, crop(whole, tile))
    torch.testing.assert_close(blend.mean(), whole)


@pytest.mark.parametrize(
    ("frame", "count"),
    [((640, 360), 1), ((1280, 720), 4), ((1920, 1080), 9), ((3840, 2160), 25), ((576, 1024), 3)],
)
def test_the_official_layout_has_the_releases_tiles(frame, count):
    grid = Tiling("official").grid(frame, AREA, AREAS[0])
    assert (grid.size, len(grid.tiles)) == ((1024, 576), count)
    assert grid.padded(torch.ones(frame[::-1])).sum() == math.prod(frame)
    layouts = {tuple(grid.tiles_for_prediction(random.Random(seed))) for seed in range(5)}
    assert (len(layouts) > 1) == (max(grid.counts) > 2)
