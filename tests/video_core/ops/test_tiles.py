from dataclasses import replace
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from damvsr import DamvsrError, Video
from damvsr.video_core.ops.resize import output_size
from damvsr.video_core.ops.tiles import cover


@given(st.integers(0, 50), st.integers(1, 700), st.integers(0, 30), st.integers(1, 100))
def test_a_cover_is_short_enough_and_its_weights_add_up_to_one(start, length, overlap, spare):
    longest = max(3 * overlap + spare - 1, 1)
    spans = cover(range(start, start + length), longest, overlap)
    total = torch.zeros(start + length)
    for span in spans:
        assert 0 < len(span) <= longest
        total[span.slice] += span.weights()
    assert torch.allclose(total[start:], torch.ones(length))
    assert not total[:start].any()
    assert len(spans) == 1 or (len(spans) - 1) * (longest - overlap) + overlap < length


def sized(width, height, aspect=1):
    return replace(
        Video.from_batch(torch.zeros(1, height, width, 3)), pixel_aspect=Fraction(aspect)
    )


@pytest.mark.parametrize(
    ("video", "asked", "size"),
    [
        (sized(320, 180), {}, (640, 360)),
        (sized(101, 75), {"scale": 3}, (303, 225)),
        (sized(320, 180), {"scale": 1.5}, (480, 270)),
        (sized(853, 480), {"height": 1080}, (1920, 1080)),
        (sized(720, 480, "32/27"), {"height": 1080}, (1920, 1080)),
        (sized(720, 480, "8/9"), {"height": 1080}, (1440, 1080)),
        (sized(720, 480, "8/9"), {"scale": 2}, (1440, 1080)),
    ],
)
def test_output_size(video, asked, size):
    assert output_size(video, **asked) == size


@pytest.mark.parametrize(
    "asked",
    [
        {"scale": 0.5},
        {"scale": 9},
        {"scale": float("nan")},
        {"height": 100},
        {"scale": 2, "height": 999},
        {"scale": 8},
    ],
)
def test_sizes_out_of_range_are_refused(asked):
    with pytest.raises(DamvsrError):
        output_size(sized(2400, 200), **asked)
