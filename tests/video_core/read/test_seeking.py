import pytest
import torch
from footage import joined, make, scene
from hypothesis import given
from hypothesis import strategies as st

from damvsr import Video, read_video
from damvsr.video_core.frame_buffer import FrameBuffer
from damvsr.video_core.media.demux import demux
from damvsr.video_core.read import sources
from damvsr.video_core.read.sources import VideoFile

pytestmark = pytest.mark.slow


@pytest.fixture
def decoded(monkeypatch):
    """One entry for each frame that a decoder gives."""
    decode, frames = VideoFile.decode, []

    def counting(*given, **named):
        for each in decode(*given, **named):
            frames.append(each.frame.pts)
            yield each

    monkeypatch.setattr(VideoFile, "decode", counting)
    return frames


def recording(path, codec, frames=1500, first_tick=0, seed=0):
    clip = scene(frames, 32, 32, seed, speed=(0.1, 0.2))
    ticks, context = range(first_tick, first_tick + frames), {"gop_size": 50, "max_b_frames": 2}
    return make(path, clip, codec, ticks=ticks, context=context)


@pytest.mark.parametrize(
    ("name", "codec", "seeks"),
    [
        ("in.mp4", "libx264", True),
        ("in.mkv", "libx265", True),
        ("in.avi", "mpeg4", True),
        ("in.ts", "libx264", True),
        ("in.m2ts", "libx265", True),
        ("in.vob", "mpeg2video", True),
        ("in.mpg", "mpeg1video", True),
        ("in.h264", "libx264", False),
    ],
)
def test_a_late_frame_is_found_without_decoding_all_before_it(
    tmp_path, decoded, name, codec, seeks
):
    video = read_video(recording(tmp_path / name, codec), start=2)
    whole = list(video.frames())
    for index in (0, 401, 1000, 1449):
        decoded.clear()
        assert torch.equal(next(video.frames(index)), whole[index])
        assert len(decoded) < 550 or not seeks
    assert not list(video.frames(1450))
    decoded.clear()
    late = read_video(tmp_path / name, start=58, duration=0.2)
    assert len(decoded) < 550 or not seeks
    torch.testing.assert_close(list(late.frames()), whole[1400:1405], rtol=0, atol=0)


@pytest.mark.parametrize(("name", "codec"), [("in.ts", "libx264"), ("in.vob", "mpeg2video")])
def test_seeking_crosses_the_joins_of_recordings(tmp_path, decoded, name, codec):
    """The clock goes back, then far ahead, and then wraps around."""
    starts = 50, 25, 2**33 // 3600 - 4000, 2**33 // 3600 - 300
    parts = [recording(tmp_path / f"{n}{name}", codec, 700, at, n) for n, at in enumerate(starts)]
    video = read_video(path := joined(tmp_path / name, *parts))
    whole = list(video.frames())
    assert len(whole) == 2800
    for index in (699, 700, 1120, 1401, 2300, 2790):
        decoded.clear()
        assert torch.equal(next(video.frames(index)), whole[index])
        assert len(decoded) < 650
    decoded.clear()
    late = read_video(path, start=float(video.timeline.time(2750)), duration=0.2)
    assert len(decoded) < 1200
    torch.testing.assert_close(list(late.frames()), whole[2750:2755], rtol=0, atol=0)
    assert late.tracks.jumps == video.tracks.jumps
    assert late.tracks.start == video.tracks.start + video.timeline.time(2750)


def test_a_broadcast_is_not_read_from_its_start_for_each_seek(tmp_path, monkeypatch):
    video, packets = read_video(recording(tmp_path / "in.ts", "libx264")), []
    monkeypatch.setattr(
        sources, "demux", lambda *given: (packets.append(0) or each for each in demux(*given))
    )
    next(video.frames(1450))
    assert 0 < len(packets) < 600


@given(st.lists(st.tuples(st.integers(0, 580), st.integers(0, 14))))
def test_a_buffer_gives_any_runs_in_any_order(runs):
    one = Video.from_batch(torch.zeros(1, 1, 1, 3))
    buffer = FrameBuffer(
        Video(1, 1, one.timeline, lambda start: (n for n in range(start, 600)), ())
    )
    for first, more in runs:
        assert buffer.hold(first, first + more) == list(range(first, first + more + 1))
