from dataclasses import replace

import av
import numpy as np
import pytest
import torch
from av.video.reformatter import ColorRange
from footage import EXACT, scene

from damvsr import DamvsrError, Encoding, Video, write_video
from damvsr.video_core.media import pixels
from damvsr.video_core.media.colour import LUMA_SHARES, Colour
from damvsr.video_core.media.formats import CONTAINERS, HARDWARE_CODECS
from damvsr.video_core.media.pixels import FromTensor, ToTensor
from damvsr.video_core.runtime.choices import QUALITIES
from damvsr.video_core.write.encoder import Encoder


@pytest.mark.parametrize("matrix", LUMA_SHARES)
@pytest.mark.parametrize(
    "layout", ["yuv420p", "yuv420p10le", "yuv422p10le", "yuva444p10le", "nv12", "p010le"]
)
def test_ffmpeg_reads_back_the_colours(layout, matrix):
    y, x = torch.meshgrid(torch.linspace(0, 1, 64), torch.zeros(96), indexing="ij")
    rgb = 0.1 + 0.8 * torch.stack([y, x + 0.3, 1 - y, y])[: 3 + ("yuva" in layout)]
    frame = FromTensor(layout, Colour(matrix, 1, 1))(rgb)()
    assert frame.format.name == layout and frame.color_range == ColorRange.MPEG
    error = (ToTensor(len(rgb) == 4)(frame, (96, 64)) - rgb)[:, 2:-2, 2:-2] * 255
    assert error.mean((1, 2)).abs().max() < 0.7 and error.abs().max() < 3


@pytest.mark.parametrize("layout", ["yuv420p", "yuv422p10le", "yuva444p10le", "nv12", "rgba"])
@pytest.mark.parametrize("rows", [1, 6, 12])
def test_a_frame_converted_in_bands_shows_no_seams(layout, rows, monkeypatch):
    rgba = torch.rand(4, 31, 64, generator=torch.Generator().manual_seed(0))
    convert = FromTensor(layout, Colour(1, 1, 1))
    whole = convert(rgba)()
    monkeypatch.setattr(pixels, "BAND_PIXELS", rows * 64)
    assert list(map(bytes, convert(rgba)().planes)) == list(map(bytes, whole.planes))


def test_chroma_lies_where_ffmpeg_puts_it():
    rgb = scene(1, 48, 64)[0]
    ours = FromTensor("yuv420p", Colour(5, 1, 1))(rgb.permute(2, 0, 1))().to_ndarray()
    graph = av.filter.Graph()
    steps = [("scale", f"flags={int(EXACT)}:out_chroma_loc=left"), ("format", "yuv420p")]
    source = graph.add_buffer(width=64, height=48, format="gbrp", time_base=1)
    graph.link_nodes(source, *(graph.add(*step) for step in steps), graph.add("buffersink"))
    graph.configure()
    graph.push(av.VideoFrame.from_ndarray(rgb.mul(255).round().byte().numpy(), "gbrp"))
    assert np.abs(ours.astype(int) - graph.pull().to_ndarray()).mean() < 0.5


@pytest.mark.parametrize("codec", HARDWARE_CODECS)
def test_a_hardware_encoder_works_or_is_refused_before_any_frame_is_made(codec, tmp_path):
    made, video = [], Video.from_batch(scene(3, 256, 256))
    video = video.mapped(lambda frame: made.append(1) or frame, "counted")
    try:
        write_video(video, tmp_path / "out.mp4", Encoding(codec))
    except DamvsrError as error:
        assert codec in str(error) and not made and not list(tmp_path.iterdir())
    else:
        with av.open(tmp_path / "out.mp4") as file:
            assert len(list(file.decode(video=0))) == 3


@pytest.mark.parametrize("codec", sorted(HARDWARE_CODECS.keys() & av.codecs_available))
def test_a_hardware_encoder_has_the_options_and_formats_of_its_row(codec):
    row, found = HARDWARE_CODECS[codec], av.Codec(codec, "w")
    known = av.CodecContext.create(codec, "w").supported_options
    names = {option.name for option in (*known.generic, *known.private)}
    assert {*row.options, *row.crf_options} <= names
    assert row.opaque[0] in {each.name for each in found.video_formats}


def choose_encoder(video, encoding):
    return Encoder.choose(video, CONTAINERS[".mp4"], encoding)


@pytest.mark.parametrize("codec", sorted(HARDWARE_CODECS.keys() & av.codecs_available))
def test_hardware_quantizers_are_distinct_and_span_the_encoders_range(codec, monkeypatch):
    monkeypatch.setattr(Encoder, "check", lambda encoder: None)
    video, option_name = Video.from_batch(scene(3, 256, 256)), HARDWARE_CODECS[codec].crf_options[0]
    encodings = [Encoding(codec, crf=63), *(Encoding(codec, quality) for quality in QUALITIES)]
    options = [dict(choose_encoder(video, encoding).options) for encoding in encodings]
    quantizers = [int(each[option_name]) for each in options]
    assert quantizers == sorted(set(quantizers), reverse=True)
    if not codec.endswith("qsv"):  # global_quality is a generic option with no declared range
        supported = av.CodecContext.create(codec, "w").supported_options.private
        (maximum,) = (option.max for option in supported if option.name == option_name)
        assert maximum - 4 < quantizers[0] <= maximum
        assert options[0]["rc"] in ("constqp", "cqp")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without NVIDIA's driver")
@pytest.mark.skipif("h264_nvenc" not in av.codecs_available, reason="needs PyAV with NVENC")
def test_a_missing_driver_is_not_reported_as_a_frame_size():
    with pytest.raises(DamvsrError, match=r"h264_nvenc cannot be opened .* driver"):
        choose_encoder(Video.from_batch(scene(3, 256, 256)), Encoding("h264_nvenc"))


def test_a_working_encoder_that_rejects_a_frame_size_names_the_size():
    encoder = choose_encoder(Video.from_batch(scene(3, 64, 64)), Encoding("h264"))
    with pytest.raises(DamvsrError, match="libx264 cannot encode 65x63 yuv420p frames"):
        replace(encoder, size=(65, 63)).check()
