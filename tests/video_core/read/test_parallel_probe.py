"""Decoding several frames at once must not change what is decided, or the keys of stored jobs."""

from fractions import Fraction

import pytest
import torch
from footage import Notes, joined, make, scene

from damvsr import read_video
from damvsr.video_core.read import decoder

SHOTS = torch.cat([scene(20, 64, 96, seed) for seed in range(3)])


class Passes(Notes):
    count = 0

    def begin(self, *_):
        self.count += 1


@pytest.fixture
def passes(monkeypatch):
    """How often a file is read, once it has given the same both ways."""

    def read(path, smallest, **settings):
        monkeypatch.setattr(decoder, "SMALLEST_SLOW_FRAME", smallest)
        video = read_video(path, host=(host := Passes()), **settings)
        shape = video.width, video.height, video.pixel_aspect
        return (video.fingerprint(), list(video.timeline.ticks), shape, list(host)), host.count

    def compare(path, **settings):
        (alone, _), (together, count) = (read(path, n, **settings) for n in (1 << 30, 0))
        assert together == alone
        return count

    return compare


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.avi", "libx264"), ("a.ts", "libx265"), ("a.webm", "libvpx-vp9")],
)
@pytest.mark.parametrize("settings", [{}, {"start": 0.4, "duration": 0.6}], ids=["whole", "range"])
def test_a_sound_file_is_read_once(tmp_path, passes, name, codec, settings):
    assert passes(make(tmp_path / name, SHOTS, codec), **settings) == 1


@pytest.mark.parametrize("place", [0.3, 0.6, 0.9])
def test_a_broadcast_that_lost_packets_is_read_again(tmp_path, passes, place):
    data = (path := make(tmp_path / "a.ts", SHOTS)).read_bytes()
    gap = int(place * len(data)) // 188 * 188
    path.write_bytes(data[:gap] + data[gap + 5 * 188 :])
    assert passes(path) == 2


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("place", [0.5, 0.7, 0.9])
def test_a_recording_that_stops_within_a_frame_keeps_its_last_ones(tmp_path, passes, codec, place):
    data = (path := make(tmp_path / "a.ts", SHOTS, codec)).read_bytes()
    path.write_bytes(data[: int(place * len(data)) // 188 * 188])
    passes(path)


def test_a_change_of_aspect_is_found_at_its_own_frame(tmp_path, passes):
    parts = [
        make(tmp_path / f"{n}.ts", SHOTS[:20], context={"sample_aspect_ratio": Fraction(n, 3)})
        for n in (3, 4)
    ]
    assert passes(joined(tmp_path / "a.ts", *parts)) == 2
