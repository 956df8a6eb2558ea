"""What a video stream carries beside its pixels. Layouts are those of FFmpeg's public structs."""

import struct
from collections.abc import Iterator

import av
from av.sidedata.sidedata import Type as SideData

from ..runtime.errors import DamvsrError

LINEAR = 8
"""A transfer of ITU-T H.273."""
NOT_CARRIED = {
    SideData.A53_CC: "closed captions",
    SideData.SPHERICAL: "360-degree tags",
    SideData.STEREO3D: "stereo 3D tags",
    SideData.DOVI_RPU_BUFFER: "Dolby Vision metadata",
    SideData.DOVI_METADATA: "Dolby Vision metadata",
    SideData.DYNAMIC_HDR_PLUS: "HDR10+ metadata",
    SideData.DYNAMIC_HDR_VIVID: "HDR Vivid metadata",
}
FLAT = {SideData.STEREO3D: 0, SideData.SPHERICAL: 4}
"""The first field of a tag that says 2D, or rectilinear."""


def not_carried(frame: av.VideoFrame) -> Iterator[str]:
    """The names of what this frame has and a result will lack."""
    for kind, data in frame.side_data.items():
        is_flat = kind in FLAT and struct.unpack_from("i", bytes(data))[0] == FLAT[kind]
        if kind in NOT_CARRIED and not is_flat:
            yield NOT_CARRIED[kind]


def check_dolby_vision(frame: av.VideoFrame, name: str) -> None:
    """Profiles 5, 10.0 and 20 store IPT pixels, which come out green and purple as YUV."""
    if (found := frame.side_data.get(SideData.DOVI_METADATA)) is None:
        return
    (header,) = struct.unpack_from("N", metadata := bytes(found))
    *_, rpu_profile = struct.unpack_from("BHB", metadata, header)
    if rpu_profile == 0:
        raise DamvsrError(
            f"Cannot read {name}: it is Dolby Vision with no HDR10, HLG or SDR base layer "
            "(such as profile 5), so convert it to one of those first."
        )


def is_linear_light(frame: av.VideoFrame) -> bool:
    """As EXR holds it, in floats."""
    return frame.color_trc == LINEAR and frame.format.name.endswith(("f16le", "f32le"))
