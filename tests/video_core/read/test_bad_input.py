import http.server
import threading
from contextlib import suppress

import av
import numpy as np
import pytest
import torch
from footage import Audio, Notes, card, counters, make, play, scene
from hypothesis import given, settings
from hypothesis import strategies as st

from damvsr import DamvsrError, Encoding, Video, read_video, write_video


def test_a_header_that_lies_about_the_frame_count_is_ignored(tmp_path):
    data = bytearray(make(tmp_path / "a.avi", card(), "mpeg4").read_bytes())
    for offset in (data.index(b"avih") + 24, data.index(b"strh") + 40):
        data[offset : offset + 4] = (500).to_bytes(4, "little")
    assert counters(read_video(bytes(data)).to_batch() * 255) == list(range(6))


def test_a_damaged_frame_is_skipped_without_moving_the_rest(tmp_path):
    data = bytearray(make(tmp_path / "a.mov", card(), "png", "rgb24").read_bytes())
    third = [i for i in range(len(data)) if data.startswith(b"\x89PNG", i)][2]
    data[third : third + 40] = bytes(40)
    write_video(read_video(bytes(data), host=(notes := Notes())), tmp_path / "out.mp4")
    assert "damaged near 0.04-0.12 s" in str(notes)
    assert play(tmp_path / "out.mp4").times == pytest.approx(np.array([0, 1, 3, 4, 5]) / 25)


def test_a_playlist_posing_as_a_video_opens_nothing(tmp_path):
    asked = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    make(tmp_path / "private.ts", card())
    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.ts"
        playlists = ["ffconcat version 1.0\nfile private.ts\n"] + [
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            for target in ("private.ts", tmp_path / "private.ts", url)
        ]
        for text in playlists:
            for name in ("list.mp4", "list.m3u8"):
                (tmp_path / name).write_text(text)
                with pytest.raises(DamvsrError, match="not a video"):
                    read_video(tmp_path / name)
        with pytest.raises(DamvsrError, match="no such file"):
            read_video(url)
        server.shutdown()
    assert not asked


def test_oversized_frames_are_refused(tmp_path):
    with pytest.raises(DamvsrError, match="limit is 8192"):
        read_video(make(tmp_path / "a.mkv", card(1, 4, 8200), "ffv1"))
    with pytest.raises(DamvsrError, match="limit is 8192"):
        Video.from_batch(torch.zeros(1, 8200, 1, 3))


def test_an_image_batch_that_cannot_fit_is_refused_before_any_work():
    video = Video.from_batch(torch.zeros(1, 8, 8, 3))
    huge = type(video)(8192, 8192, video.timeline.constant(10**6, 25), None, ())
    with pytest.raises(DamvsrError, match="keep them as a video"):
        huge.to_batch()


def test_a_codec_that_the_container_cannot_hold_is_named(tmp_path):
    with pytest.raises(DamvsrError, match="cannot hold prores"):
        write_video(Video.from_batch(scene(1)), tmp_path / "a.mp4", Encoding("prores"))
    assert not list(tmp_path.iterdir())


def test_cover_art_does_not_make_audio_a_video(tmp_path):
    def as_cover(_, stream):
        stream.disposition = av.stream.Disposition.attached_pic

    song = make(
        tmp_path / "a.mp3", card(1), "png", "rgb24", sounds=[Audio("mp3")], prepare=as_cover
    )
    with pytest.raises(DamvsrError, match="audio but no video"):
        read_video(song)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    return [
        make(folder / f"a.{kind}", card(), sounds=[Audio(seconds=0.2)]).read_bytes()
        for kind in ("mp4", "mkv", "avi", "ts")
    ]


@settings(max_examples=60)
@given(st.data())
def test_a_file_cut_anywhere_is_read_consistently_or_refused(samples, data):
    whole = data.draw(st.sampled_from(range(len(samples))).map(samples.__getitem__))
    with suppress(DamvsrError):
        video = read_video(whole[: data.draw(st.integers(0, len(whole)))])
        assert 1 <= len(list(video.frames())) == len(video) <= 6
