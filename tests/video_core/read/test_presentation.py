"""What a player applies is applied, and what a result will lack is named."""

import io
import re
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from footage import Notes, as_bytes, card, corners, counters, joined, make, scene, with_boxes
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from damvsr import DamvsrError, read_video


def square(frames, height, width, pixel_aspect=1):
    """A white square on grey, as it is shown."""
    clip = np.full((frames, height, width, 3), 90, np.uint8)
    across = round(12 / pixel_aspect)
    clip[:, height // 2 - 12 : height // 2 + 12, width // 2 - across : width // 2 + across] = 255
    return clip


def squareness(video):
    """For each frame, the white patch's width over its height on the screen."""
    white = video.to_batch()[..., 1] > 0.68
    return (white.any(1).sum(1) * float(video.pixel_aspect) / white.any(2).sum(1)).tolist()


def programme(path, codec, *parts):
    """Each part is (frames, height, width, pixel aspect)."""
    files, tick = [], 50
    for number, (frames, *shape) in enumerate(parts):
        context = {"sample_aspect_ratio": Fraction(shape[-1]), "max_b_frames": 2}
        clip, ticks = square(frames, *shape), range(tick, tick + frames)
        name = path.with_stem(str(number))
        files.append(make(name, clip, codec, ticks=ticks, context=context))
        tick += frames
    return joined(path, *files)


@pytest.mark.parametrize(
    ("name", "codec"), [("in.ts", "mpeg2video"), ("in.ts", "libx264"), ("in.vob", "mpeg2video")]
)
def test_each_frame_keeps_its_shape_when_the_aspect_changes(tmp_path, name, codec):
    narrow, wide = (72, 96, 1), (72, 96, Fraction(4, 3))
    path = programme(tmp_path / name, codec, (6, *narrow), (20, *wide), (6, *narrow))
    video = read_video(path, host=(notes := Notes()))
    assert (video.width, video.height, video.pixel_aspect) == wide[1::-1] + wide[2:]
    assert squareness(video) == pytest.approx([1] * 32, abs=0.08)
    assert (video.to_batch()[:, 36, 2, 0] == 0).tolist() == [True] * 6 + [False] * 20 + [True] * 6
    assert "another shape at 0.00-0.24 s, 1.04-1.28 s" in str(notes)
    assert torch.equal(next(video.frames(27)), video.to_batch()[27].permute(2, 0, 1))
    for start, aspect in ((0, 1), (0.4, Fraction(4, 3))):
        part = read_video(path, start=start, duration=0.2, host=(notes := Notes()))
        assert (part.pixel_aspect, notes) == (aspect, [])


@pytest.mark.parametrize("deinterlace", ["off", "tff"])
@pytest.mark.parametrize(
    ("parts", "size"),
    [
        ([(4, 54, 96, 1), (3, 96, 54, 1)], (96, 54)),
        ([(3, 54, 96, 1), (4, 96, 54, 1)], (54, 96)),
        ([(3, 72, 72, Fraction(16, 9)), (3, 72, 128, 1)], (128, 72)),
        ([(5, 48, 64, 1), (3, 96, 128, Fraction(4, 3))], (128, 96)),
    ],
    ids=["landscape", "portrait", "anamorphic then square", "mostly small"],
)
def test_each_frame_keeps_its_shape_when_the_size_changes(tmp_path, parts, size, deinterlace):
    video = read_video(programme(tmp_path / "in.ts", "libx264", *parts), deinterlace=deinterlace)
    assert (video.width, video.height, video.pixel_aspect) == (*size, 1)
    assert squareness(video) == pytest.approx([1] * len(video), abs=0.13)


def test_a_containers_aspect_overrides_the_streams(tmp_path):
    path = make(tmp_path / "in.mp4", card(), context={"sample_aspect_ratio": Fraction(4, 3)})
    path.write_bytes(
        path.read_bytes().replace(b"pasp" + struct.pack(">2I", 4, 3), b"pasp\0\0\0\2\0\0\0\1")
    )
    assert read_video(path).pixel_aspect == 2


def clean_aperture(width, height, right=0, down=0):
    return b"clap", struct.pack(">8i", width, 1, height, 1, 2 * right, 2, 2 * down, 2)


@pytest.mark.parametrize("quarters", [0, 1])
@pytest.mark.parametrize("name", ["in.mp4", "in.mov", "in.mkv"])
def test_a_containers_crop_is_applied_before_its_turn(tmp_path, name, quarters):
    def turn(_, stream):
        stream.set_display_rotation(90 * quarters)

    path = make(tmp_path / name.replace("mkv", "mp4"), scene(3), prepare=turn)
    whole = read_video(path)
    shown = whole.to_batch().rot90(-quarters, (1, 2))[:, 11:41, 5:55].rot90(quarters, (1, 2))
    with_boxes(path, b"avc1", clean_aperture(50, 30, -2, 2))
    if name == "in.mkv":  # FFmpeg itself turns the box into Matroska's PixelCrop
        with av.open(path) as source, av.open(path := tmp_path / name, "w") as copy:
            stream = copy.add_stream_from_template(source.streams[0])
            for packet in filter(lambda packet: packet.size, source.demux()):
                packet.stream = stream
                copy.mux(packet)
    video = read_video(path)
    assert torch.equal(video.to_batch(), shown)
    assert video.pixel_aspect == 1
    assert video.fingerprint() != whole.fingerprint()


@pytest.mark.parametrize(
    "box", [clean_aperture(64, 48), clean_aperture(80, 48), (b"clap", bytes(32))], ids=repr
)
def test_a_crop_of_nothing_or_an_impossible_one_changes_nothing(tmp_path, box):
    before = read_video(path := make(tmp_path / "in.mp4", card())).fingerprint()
    assert read_video(with_boxes(path, b"avc1", box)).fingerprint() == before


def profile(space=b"RGB "):
    """Adobe RGB's primaries, or grey, with a gamma of 1.8."""

    def xyz(*values):
        return b"XYZ " + bytes(4) + struct.pack(">3i", *(round(65536 * x) for x in values))

    white, curve = xyz(0.9642, 1, 0.8249), b"curv" + struct.pack(">2I2H", 0, 1, 461, 0)
    tags = {b"wtpt": white, b"kTRC": curve}
    if space == b"RGB ":
        primaries = (0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)
        for colour, primary in zip((b"r", b"g", b"b"), primaries, strict=True):
            tags |= {colour + b"XYZ": xyz(*primary), colour + b"TRC": curve}
    table, offset = len(tags).to_bytes(4), 132 + 12 * len(tags)
    for name, value in tags.items():
        table += struct.pack(">4s2I", name, offset, len(value))
        offset += len(value)
    head = struct.pack(">I4xI4s4s4s12x4s28x", offset, 0x2100000, b"mntr", space, b"XYZ ", b"acsp")
    return (head + white[8:]).ljust(128, b"\0") + table + b"".join(tags.values())


def as_viewed(path):
    with Image.open(path) as opened:
        picture = ImageOps.exif_transpose(opened)
    if found := picture.info.get("icc_profile"):
        srgb = ImageCms.createProfile("sRGB")
        picture = ImageCms.profileToProfile(picture, io.BytesIO(found), srgb, outputMode="RGB")
    return np.asarray(picture.convert("RGB"))


def muted():
    return Image.fromarray(card(1)[0] // 3 + 80)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_each_frame_is_shown_by_its_own_profile(tmp_path, suffix):
    paths = [tmp_path / f"{number}.{suffix}" for number in range(3)]
    settings = (
        {"lossless": True} if suffix == "webp" else {"quality": 100} if suffix == "jpg" else {}
    )
    muted().save(paths[0], **settings)
    muted().save(paths[1], icc_profile=profile(), **settings)
    if suffix == "webp":  # it has no grey
        muted().save(paths[2], **settings)
    else:
        muted().convert("L").save(paths[2], icc_profile=profile(b"GRAY"), **settings)
    assert np.abs(corners(as_viewed(paths[0])) - corners(as_viewed(paths[1]))).max() > 15
    for path, frame in zip(paths, read_video(tmp_path).to_batch() * 255, strict=True):
        assert np.abs(corners(frame.numpy()) - corners(as_viewed(path))).max() < 3


@pytest.mark.parametrize("name", ["in.webp", "in.png"])
def test_an_animation_is_shown_by_its_profile(tmp_path, name):
    settings = {"save_all": True, "append_images": [muted().rotate(180)], "lossless": True}
    muted().save(path := tmp_path / name, icc_profile=profile(), **settings)
    first, second = read_video(path).to_batch().numpy() * 255
    assert np.array_equal(next(read_video(path).frames(1)).permute(1, 2, 0).numpy() * 255, second)
    assert np.abs(first - as_viewed(path)).max() < 1
    assert np.abs(second[::-1, ::-1] - as_viewed(path)).max() < 1


def test_an_icc_profile_overrides_gama_and_chrm_chunks(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 45455))
    chromaticities = (31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)  # BT.709
    chunks.add(b"cHRM", struct.pack(">8I", *chromaticities))
    muted().save(path := tmp_path / "1.png", icc_profile=profile(), pnginfo=chunks)
    assert np.abs(read_video(tmp_path).to_batch()[0].numpy() * 255 - as_viewed(path)).max() < 1


def test_a_profile_keeps_sixteen_bits_of_steps(tmp_path):
    ramp = np.arange(30000, 30000 + 64 * 40, 40, dtype=np.uint16)[None].repeat(16, 0)
    Image.fromarray(ramp).save(tmp_path / "1.png", icc_profile=profile(b"GRAY"))
    row = read_video(tmp_path).to_batch()[0, 0, :, 0]
    assert row[0] > 0.5 and len(row.unique()) > 50


@pytest.mark.parametrize("kind", ["sRGB", "damaged"])
def test_a_profile_that_asks_for_nothing_changes_nothing(tmp_path, kind):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    muted().save(tmp_path / "1.png", icc_profile=srgb if kind == "sRGB" else profile()[:140])
    frames = read_video(tmp_path, host=(notes := Notes())).to_batch()
    assert np.array_equal(as_bytes(frames)[0], muted())
    assert notes == []


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_each_frame_is_turned_as_its_own_exif_says(tmp_path, suffix):
    for orientation in range(9):
        exif = Image.Exif()
        exif.update({0x0112: orientation} if orientation else {})
        stored = Image.fromarray(card(1, *((64, 48) if orientation > 4 else (48, 64)))[0])
        stored.save(tmp_path / f"{8 - orientation}.{suffix}", exif=exif)
    frames = read_video(tmp_path).to_batch().numpy() * 255
    assert frames.shape == (9, 48, 64, 3)
    for number, frame in enumerate(frames):
        shown = as_viewed(tmp_path / f"{number}.{suffix}")
        assert np.abs(corners(frame) - corners(shown)).max() < 12, number


def write_exr(path, pixels, half):
    """From (H, W, 3 or 4) floats."""
    layout = "gbrapf32le" if pixels.shape[-1] == 4 else "gbrpf32le"
    encoder = av.CodecContext.create("exr", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *pixels.shape[:2], layout
    encoder.time_base, encoder.options = Fraction(1, 25), {"format": "half" if half else "float"}
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(pixels.astype(np.float32), layout))
    path.write_bytes(bytes(packet))


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize("alpha", [1, 0.5])
def test_exr_frames_are_shown_as_a_viewer_shows_them(tmp_path, half, alpha):
    light = np.array([-1, 0, 0.002, 0.18, 1, 7, np.inf, np.nan])[None, :, None] * np.ones((8, 1, 3))
    pixels = light if alpha == 1 else np.dstack([light * alpha, np.full((8, 8), alpha)])
    for number in (1001, 1002):
        write_exr(tmp_path / f"shot.{number}.exr", pixels, half)
    muted().save(tmp_path / "preview_1.jpg")
    frames = read_video(tmp_path, host=(notes := Notes())).to_batch()
    assert len(frames) == 2 and frames.isfinite().all()
    expected = [0, 0, 6.6, 117.6, 255, 255, 255]
    assert (frames[1, 4, :7, 1] * 255).tolist() == pytest.approx(expected, abs=0.3)
    assert "clips values above 1" in str(notes)


def test_gaps_in_frame_numbers_are_named(tmp_path):
    for number in (8, 9, 10, 14, 15, 17):
        Image.fromarray(card(1)[0]).save(tmp_path / f"take2_{number}_v1.png")
    assert len(read_video(tmp_path, host=(notes := Notes()))) == 6
    assert "between 'take2_10_v1.png' and 'take2_14_v1.png', and in 1 more" in str(notes)
    for number in (14, 15, 17):
        (tmp_path / f"take2_{number}_v1.png").unlink()
    read_video(tmp_path, host=(notes := Notes()))
    assert notes == []


def test_a_frame_replaced_after_opening_is_noticed(tmp_path):
    for number, frame in enumerate(card(3)):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    video = read_video(tmp_path)
    Image.fromarray(as_bytes(scene(1))[0]).save(tmp_path / "2.png")
    with pytest.raises(DamvsrError, match=r"2\.png': it changed"):
        video.to_batch()


@pytest.mark.parametrize("rate", [24000 / 1001, "23.976023976023978", "24000/1001"])
def test_a_folders_rate_may_be_written_as_a_script_prints_it(tmp_path, rate):
    muted().save(tmp_path / "1.png")
    assert read_video(tmp_path, folder_rate=rate).timeline.rate == Fraction(24000, 1001)


def test_a_range_has_the_colour_tags_of_its_own_frames(tmp_path):
    hlg = {"color_primaries": 9, "color_trc": 18, "colorspace": 9}
    parts = make(tmp_path / "a.ts", card(5)), make(tmp_path / "b.ts", card(9), context=hlg)
    path = joined(tmp_path / "in.ts", *parts)
    assert not read_video(path, duration=0.1).colour.is_hdr
    assert read_video(path, start=0.3).colour.is_hdr
    read_video(path, host=(notes := Notes()))
    assert "changes between SDR and HDR" in str(notes)


def told(path):
    read_video(path, host=(notes := Notes()))
    return str(notes)


def test_captions_are_named_wherever_they_start(tmp_path):
    plain = make(tmp_path / "plain.h264", card(), options={"bf": "0"}).read_bytes()
    caption = b"\xb5\0\x31GA94\3\x41\xff\xfc\xc8\x49\xff"  # ATSC A/53, with one pair of letters
    unit, last = b"\0\0\1\6\4" + bytes([len(caption)]) + caption + b"\x80", plain.rindex(b"\0\0\1")
    (tmp_path / "in.h264").write_bytes(plain[:last] + unit + plain[last:])
    assert told(tmp_path / "plain.h264") == ""
    assert "closed captions" in told(tmp_path / "in.h264")


def test_360_and_3d_tags_are_named(tmp_path):
    def box(kind, body):
        return struct.pack(">I4s", 8 + len(body), kind) + body

    def side_by_side(_, stream):
        stream.metadata["stereo_mode"] = "left_right"

    projection = box(b"proj", box(b"prhd", bytes(16)) + box(b"equi", bytes(20)))
    boxes = (b"st3d", bytes(5)), (b"sv3d", box(b"svhd", bytes(5)) + projection)
    sphere = told(with_boxes(make(tmp_path / "in.mp4", card()), b"avc1", *boxes))
    assert "360" in sphere and "3D" not in sphere
    assert "3D" in told(make(tmp_path / "in.mkv", card(), prepare=side_by_side))


def dolby_vision(folder, rpu_profile):
    """HEVC with a reference processing unit after each frame, laid out as FFmpeg parses it."""

    def fixed(width, *values):
        return "".join(f"{value:0{width}b}" for value in values)

    def golomb(*values):
        return "".join(fixed(2 * (value + 1).bit_length() - 1, value + 1) for value in values)

    header = fixed(6, 2) + fixed(11, 18) + fixed(4, rpu_profile, 0) + "1" + "0" + "00" + golomb(23)
    header += "01" + str(1 - rpu_profile) + golomb(2, 2, 4) + "000001" + "1" + "0"
    mapping = golomb(0, 0, 0) + 3 * (golomb(0) + fixed(10, 0, 1023)) + golomb(0, 0)
    mapping += 3 * (golomb(0, 0) + "0" + golomb(0) + fixed(23, 0) + golomb(1) + fixed(23, 0))
    colour = golomb(0, 0, 1) + fixed(16, *[8192] * 9) + fixed(32, 0, 0, 0) + fixed(16, *[8192] * 9)
    colour += fixed(16, 65535, 0, 0, 0, 0) + fixed(5, 12) + fixed(2, 2, 0, 1) + fixed(12, 62, 3696)
    bits = header + mapping + colour + fixed(10, 42) + golomb(0)
    bits += "0" * (-len(bits) % 8)
    rpu = b"\x19" + int(bits, 2).to_bytes(len(bits) // 8) + b"\xff" * 4 + b"\x80"
    unit = b"\0\0\0\1\x7c\1" + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", rpu)
    options = {"x265-params": "log-level=none:bframes=0:aud=1"}
    base = make(folder / "base.hevc", card(3, 64, 96), "libx265", "yuv420p10le", options=options)
    head, *frames = base.read_bytes().split(delimiter := b"\0\0\0\1\x46\1")
    (folder / "in.hevc").write_bytes(head + b"".join(delimiter + each + unit for each in frames))
    return folder / "in.hevc"


def test_dolby_vision_is_read_only_with_a_compatible_base_layer(tmp_path):
    with pytest.raises(DamvsrError, match="Dolby Vision with no HDR10"):
        read_video(dolby_vision(tmp_path, 0))
    video = read_video(dolby_vision(tmp_path, 1), host=(notes := Notes()))
    assert counters(video.to_batch() * 255) == [0, 1, 2]
    assert "lack the video's Dolby Vision metadata" in str(notes)
