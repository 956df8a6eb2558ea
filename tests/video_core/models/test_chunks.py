from dataclasses import replace
from fractions import Fraction

import pytest
import torch
from footage import scene
from hypothesis import given
from hypothesis import strategies as st

from damvsr import DamvsrError, Video
from damvsr.video_core.models.chunks import FORMS, LENGTHS, Chunking, in_chunks


def numbered(count, cuts=(), channels=3):
    """Each frame's pixels are its number."""
    images = torch.arange(float(count)).view(-1, 1, 1, 1).expand(-1, 2, 4, channels)
    return replace(Video.from_batch(images), cuts=cuts)


def unchanged(images, first):
    return [images]


@given(
    st.integers(1, 60),
    st.sets(st.integers(1, 59), max_size=3),
    st.builds(Chunking, st.integers(1, 24), st.integers(0, 12), st.sampled_from(LENGTHS)),
)
def test_chunks_keep_to_a_shot_and_an_allowed_length_and_every_frame_comes_back(
    count, cuts, chunking
):
    video, firsts = numbered(count, tuple(sorted(cut for cut in cuts if cut < count))), []
    step, rest = FORMS.get(chunking.lengths, (chunking.frames, 0))

    def process(images, first):
        firsts.append(first)
        assert len(images) % step == rest and len(images) <= max(chunking.frames, step)
        assert images[0].mean() == first
        assert not any(first < cut <= images.max() for cut in video.cuts)
        return images.split(3)

    assert torch.equal(in_chunks(video, process, "", chunking).to_batch(), video.to_batch())
    assert firsts == sorted(set(firsts))


def test_overlaps_are_cross_faded_the_same_from_any_start():
    result = in_chunks(numbered(20), lambda x, first: [x * 0 + first], "", Chunking(12, 4))
    levels = result.to_batch().mean((1, 2, 3))
    assert levels[:8].eq(0).all() and levels[12:].eq(8).all()
    assert levels[7:13].diff().min() > 0
    for start in range(20):
        assert [frame.mean() for frame in result.frames(start)] == levels[start:].tolist()


def test_alpha_is_put_back_unless_results_have_their_own_and_a_mask_becomes_grey():
    video = Video.from_batch(torch.cat([scene(3, 8, 8), torch.full((3, 8, 8, 1), 0.25)], -1))

    def result(change):
        return in_chunks(video, lambda images, _: [change(images)], "", Chunking(2)).to_batch()

    doubled = result(lambda x: x.repeat(1, 2, 2, 1))
    assert doubled.shape == (3, 16, 16, 4) and doubled[..., 3].sub(0.25).abs().max() < 1e-6
    assert result(lambda x: torch.cat([x, x[..., :1] * 0 + 1], -1))[..., 3].eq(1).all()
    assert torch.equal(result(lambda x: x[..., 1])[..., 2], video.to_batch()[..., 1])


def test_pixels_are_made_square_first():
    wide = replace(Video.from_batch(scene(2, 16, 16)), pixel_aspect=Fraction(2))
    result = in_chunks(wide, unchanged, "", Chunking(2))
    assert (result.to_batch().shape, result.pixel_aspect) == ((2, 16, 32, 3), 1)


def test_the_key_follows_the_video_the_chunks_and_the_process():
    def key(video=9, process="a", **chunking):
        settings = Chunking(**{"frames": 6} | chunking)
        return in_chunks(numbered(video), unchanged, process, settings).fingerprint()

    others = key(8), key(process="b"), key(frames=5), key(overlap=1), key(lengths="fixed")
    assert key() == key() and len({key(), *others}) == 6


@pytest.mark.parametrize(
    ("result", "message"),
    [(None, "this NoneType"), (torch.zeros(2, 4, 4, 2), r"this shape \(2, 4, 4, 2\)")],
)
def test_what_is_no_image_is_refused(result, message):
    with pytest.raises(DamvsrError, match=message):
        in_chunks(numbered(2), lambda *_: [result], "", Chunking(2))
