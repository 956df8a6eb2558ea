"""Colour, depth, geometry and alpha come out as they went in."""

from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from footage import QUADRANTS, card, corners, counters, make, play, scene
from PIL import Image

from damvsr import DamvsrError, Encoding, Video, read_video, write_video
from damvsr.video_core.media.colour import Colour


def levels(video):
    return video.to_batch().numpy() * 255


def tags(matrix, primaries, transfer, colour_range=1):
    return {
        "colorspace": matrix,
        "color_primaries": primaries,
        "color_trc": transfer,
        "color_range": colour_range,
    }


@pytest.mark.parametrize(
    ("size", "stored", "written"),
    [
        ((48, 64), {"matrix": "itu709", "context": tags(1, 1, 1)}, (1, 1, 1, 1)),
        ((48, 64), {"matrix": "itu601", "context": tags(5, 5, 6)}, (5, 5, 6, 1)),
        ((48, 64), {"matrix": "itu601"}, (6, 1, 1, 1)),
        ((720, 64), {"matrix": "itu709"}, (1, 1, 1, 1)),
        (
            (48, 64),
            {"matrix": "itu709", "full_range": True, "context": tags(1, 1, 13, 2)},
            (1, 1, 13, 1),
        ),
        (
            (48, 64),
            {
                "codec": "libx265",
                "pixels": "yuv420p10le",
                "matrix": "bt2020",
                "context": tags(9, 9, 18),
            },
            (9, 9, 18, 1),
        ),
        ((48, 64), {"codec": "mjpeg", "pixels": "yuvj422p", "full_range": True}, (5, 1, 1, 1)),
        ((48, 64), {"codec": "png", "pixels": "rgb24"}, (6, 1, 1, 1)),
    ],
    ids=["709", "601", "untagged SD", "untagged HD", "full range", "HLG", "camera JPEG", "RGB"],
)
def test_colours_are_read_right_and_written_tagged(tmp_path, size, stored, written):
    video = read_video(make(tmp_path / "in.mov", card(4, *size), **stored))
    assert np.abs(corners(levels(video)[0]) - QUADRANTS).max() < 2.5
    write_video(video, tmp_path / "out.mp4")
    played = play(tmp_path / "out.mp4")
    assert played.video["colour"] == written
    assert np.abs(corners(played.frames[0]) - QUADRANTS).max() < 4


@pytest.mark.parametrize(("pixels", "step"), [("yuv420p", 1), ("yuv420p10le", 4)])
def test_every_luma_level_survives_exactly(tmp_path, pixels, step):
    ramp = np.arange(16 * step, 235 * step + 1).repeat(2)
    planes = np.full((24, len(ramp)), 128 * step, np.uint8 if step == 1 else np.uint16)
    planes[:16] = ramp
    frame = av.VideoFrame(len(ramp), 16, pixels)
    for plane, values in zip(frame.planes, (planes[:16], planes[16:], planes[16:]), strict=True):
        np.frombuffer(plane, planes.dtype).reshape(plane.height, -1)[:, : plane.width] = values[
            :, : plane.width
        ]
    with av.open(tmp_path / "in.mkv", "w") as container:
        stream = container.add_stream("ffv1", width=len(ramp), height=16, pix_fmt=pixels)
        container.mux(stream.encode(frame) + stream.encode(None))

    video = read_video(tmp_path / "in.mkv")
    assert np.abs(video.to_batch()[0, 8, :, 1].numpy() - (ramp / step - 16) / 219).max() < 2e-4
    write_video(video, tmp_path / "out.mp4", Encoding("h264", crf=0))
    with av.open(tmp_path / "out.mp4") as container:
        luma = next(container.decode(video=0)).planes[0]
        assert np.array_equal(np.frombuffer(luma, planes.dtype)[: len(ramp)], ramp)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", [1, 6, 9])
def test_grey_is_written_with_no_chroma_at_all(tmp_path, matrix, full_range):
    colour = Colour(matrix=matrix, full_range=full_range)
    video = replace(Video.from_batch(scene(1)[..., :1]), colour=colour)
    write_video(video, tmp_path / "out.mp4", Encoding(crf=0))
    with av.open(tmp_path / "out.mp4") as container:
        assert np.unique(next(container.decode()).to_ndarray()[48:]).tolist() == [128]
    assert (read_video(tmp_path / "out.mp4").to_batch() - video.to_batch()).mean().abs() < 0.2 / 255


def test_hdr10_keeps_its_depth_tags_and_mastering_notes(tmp_path):
    notes = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    options = {"x265-params": f"log-level=none:{notes}:max-cll=1000,400"}
    source = make(
        tmp_path / "in.mp4",
        card(),
        "libx265",
        "yuv420p10le",
        context=tags(9, 9, 16),
        options=options,
    )
    write_video(read_video(source), tmp_path / "out.mp4")
    assert (
        play(tmp_path / "out.mp4").video.items() >= {"tag": "hvc1", "pixels": "yuv420p10le"}.items()
    )
    colour = read_video(tmp_path / "out.mp4").colour
    assert colour == read_video(source).colour
    assert colour.mastering_display and colour.light_level


@pytest.mark.parametrize(
    ("codec", "pixels"), [("ffv1", "gray"), ("ffv1", "gray16le"), ("mjpeg", "yuvj420p")]
)
def test_grey_stays_grey(tmp_path, codec, pixels):
    grey = card()[..., 1:2].repeat(3, -1)
    frames = levels(read_video(make(tmp_path / "in.mkv", grey, codec, pixels, full_range=True)))
    assert np.abs(corners(frames[0]) - corners(grey[0])).max() < 1.5
    assert np.ptp(frames, axis=-1).max() < 0.1


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_turned_and_mirrored_video_is_stood_upright(tmp_path, quarters, mirrored):
    def turn(_, stream):
        stream.set_display_rotation(90 * quarters, hflip=mirrored)

    video = read_video(make(tmp_path / "in.mp4", card(), prepare=turn))
    shown = np.rot90(card()[0], quarters)[:, :: -1 if mirrored else 1]
    assert (video.height, video.width) == shown.shape[:2]
    assert np.abs(corners(levels(video)[0]) - corners(shown)).max() < 3


def test_pixels_that_are_not_square_keep_their_shape(tmp_path):
    source = make(tmp_path / "in.mp4", card(), context={"sample_aspect_ratio": Fraction(32, 27)})
    write_video(read_video(source), tmp_path / "out.mp4")
    assert play(tmp_path / "out.mp4").video["aspect"] == Fraction(32, 27)


@pytest.mark.parametrize(("name", "size"), [("out.mp4", (34, 22)), ("out.mkv", (33, 21))])
def test_odd_sides_gain_a_line_only_where_the_codec_needs_it(tmp_path, name, size):
    video = read_video(make(tmp_path / "in.webm", card(3, 21, 33), "libvpx-vp9"))
    write_video(video, tmp_path / name, Encoding("ffv1" if name == "out.mkv" else None))
    played = play(tmp_path / name)
    assert played.video["size"] == size
    assert counters(played.frames) == [0, 1, 2]


def test_a_change_of_size_is_brought_to_the_largest(tmp_path):
    parts = [make(tmp_path / f"{side}.ts", card(4, side, side + 32)) for side in (32, 64)]
    (tmp_path / "in.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = levels(read_video(tmp_path / "in.ts"))
    assert frames.shape == (8, 64, 96, 3)
    assert counters(frames) == [0, 1, 2, 3] * 2


def see_through(frames=3):
    alpha = np.full((frames, 48, 64, 1), 255, np.uint8)
    alpha[:, :, :32] = 100
    return np.concatenate([card(frames), alpha], -1)


@pytest.mark.parametrize("output", ["out.mov", "out.webm", "out.mkv", "out.webp", "out/%02d.png"])
@pytest.mark.parametrize(
    "stored",
    [("in.mov", "prores_ks", "yuva444p10le"), ("in.webm", "libvpx-vp9", "yuva420p")],
    ids=str,
)
def test_alpha_is_kept(tmp_path, stored, output):
    write_video(
        read_video(make(tmp_path / stored[0], see_through(), *stored[1:])), tmp_path / output
    )
    frames = levels(read_video(tmp_path / output.removesuffix("/%02d.png")))
    assert counters(frames) == [0, 1, 2]
    assert np.abs(frames[:, 24, [8, 56], 3] - [100, 255]).max() < 2
    assert np.abs(corners(frames[0]) - QUADRANTS).max() < 6


@pytest.mark.parametrize("name", ["out.webp", "out.gif"])
def test_a_sprite_keeps_its_clear_surroundings(tmp_path, name):
    sprite = torch.zeros(3, 48, 64, 4)
    for index, frame in enumerate(sprite):
        frame[8:24, 8 + 8 * index : 24 + 8 * index] = 1
    write_video(Video.from_batch(sprite), tmp_path / name)
    assert torch.equal(read_video(tmp_path / name).to_batch()[..., 3], sprite[..., 3])


def test_a_matrix_that_ffmpeg_cannot_convert_is_named(tmp_path):
    with pytest.raises(DamvsrError, match="colour matrix"):
        read_video(make(tmp_path / "in.mp4", card(), context=tags(8, 1, 1)))


def test_alpha_is_laid_over_black_where_it_cannot_be_kept(tmp_path):
    write_video(Video.from_batch(torch.from_numpy(see_through()) / 255), tmp_path / "out.mp4")
    expected = QUADRANTS * np.array([100 / 255, 1])[:, None]
    assert np.abs(corners(play(tmp_path / "out.mp4").frames[0]) - expected).max() < 4


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv", "out.gif", "out.webp"])
@pytest.mark.parametrize("name", ["in.gif", "in.webp"])
def test_animations_keep_each_frames_own_duration(tmp_path, name, output):
    first, *rest = (Image.fromarray(frame) for frame in card(4))
    first.save(
        tmp_path / name,
        save_all=True,
        append_images=rest,
        duration=[100, 50, 300, 700],
        lossless=True,
    )
    source = read_video(tmp_path / name)
    assert not source.alpha
    write_video(source, tmp_path / output)
    video = read_video(tmp_path / output)
    assert [video.timeline.time(i) * 1000 for i in range(5)] == [0, 100, 150, 450, 1150]
    assert counters(levels(video)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("name", "codec", "depth", "expected"),
    [
        ("a.mp4", None, None, ("h264", "yuv420p")),
        ("a.mp4", None, 10, ("hevc", "yuv420p10le")),
        ("a.mp4", "av1", None, ("av1", "yuv420p")),
        ("a.mkv", "av1", 10, ("av1", "yuv420p10le")),
        ("a.mkv", "hevc", None, ("hevc", "yuv420p")),
        ("a.mov", "prores", None, ("prores", "yuv422p10le")),
        ("a.mkv", "ffv1", 16, ("ffv1", "gbrp16le")),
        ("a.webm", None, None, ("vp9", "yuv420p")),
        ("a.webm", None, 10, ("av1", "yuv420p10le")),
    ],
)
def test_each_codec_joins_its_segments_into_one_stream(tmp_path, name, codec, depth, expected):
    video = replace(Video.from_batch(torch.from_numpy(card(20, 64, 96)) / 255), segment_length=9)
    write_video(video, tmp_path / name, Encoding(codec, bit_depth=depth))
    played = play(tmp_path / name)
    assert (played.video["codec"], played.video["pixels"]) == expected
    assert counters(played.frames) == [index % 11 for index in range(20)]
    assert played.times == pytest.approx(np.arange(20) / 25, abs=1e-3)
    assert np.abs(corners(played.frames[-1]) - QUADRANTS).max() < 5


def test_quality_trades_size_for_fidelity(tmp_path):
    video, sizes, errors = Video.from_batch(scene(10, 96, 128)), [], []
    for quality in ("draft", "standard", "high", "master"):
        write_video(video, path := tmp_path / f"{quality}.mp4", Encoding(quality=quality))
        sizes.append(path.stat().st_size)
        errors.append(np.abs(np.stack(play(path).frames) - levels(video)).mean())
    assert sizes == sorted(set(sizes))
    assert errors == sorted(set(errors), reverse=True)


@pytest.mark.parametrize(("depth", "peak"), [(8, 255), (16, 65535)])
def test_png_frames_hold_the_nearest_level(tmp_path, depth, peak):
    images = scene(3)
    write_video(Video.from_batch(images), tmp_path / "shot" / "%05d.png", Encoding(bit_depth=depth))
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "00000.png",
        "00001.png",
        "00002.png",
        "shot",
    ]
    assert (read_video(tmp_path / "shot").to_batch() - images).abs().max() <= 0.51 / peak


def test_a_folder_is_read_in_counting_order_without_its_strays(tmp_path):
    for number, frame in enumerate(card(11), 1):
        Image.fromarray(frame).save(tmp_path / f"50% shot_{number}.PNG")
    Image.new("RGB", (9, 9)).save(tmp_path / "cover.jpg")
    for stray in ("._50% shot_1.PNG", "Thumbs.db"):
        (tmp_path / stray).write_bytes(b"junk")
    video = read_video(tmp_path, folder_rate=Fraction(12))
    assert counters(levels(video)) == list(range(11))
    assert video.timeline.duration == Fraction(11, 12)


def test_two_sequences_in_a_folder_are_not_shuffled_together(tmp_path):
    for name in ("beauty_1.png", "depth_1.png"):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    with pytest.raises(DamvsrError, match="different sequences"):
        read_video(tmp_path)


def test_photographs_are_turned_as_their_exif_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(card()[0]).save(tmp_path / "1.jpg", exif=exif, quality=98)
    assert (
        np.abs(corners(levels(read_video(tmp_path))[0]) - corners(np.rot90(card()[0], -1))).max()
        < 3
    )


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "av1"), ("a.mov", "prores")])
def test_frames_too_narrow_for_hevc_get_another_codec(tmp_path, name, codec):
    video = Video.from_batch(scene(2, 32, 48))
    with pytest.raises(DamvsrError, match="at least 64 pixels wide"):
        write_video(video, tmp_path / name, Encoding("hevc"))
    write_video(video, tmp_path / name, Encoding(bit_depth=10))
    assert play(tmp_path / name).video["codec"] == codec
