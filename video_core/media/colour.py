"""Colour tags."""

from dataclasses import dataclass, replace

import av
from av.sidedata.sidedata import Type as SideData
from av.video.reformatter import ColorRange, Interpolation

from ..runtime.errors import DamvsrError

# Code points of ITU-T H.273. The first two mean the same for matrices, primaries and transfers.
BT709, UNSPECIFIED = 1, 2
RGB_MATRIX, BT601_MATRIX, BT2020_MATRIX = 0, 6, 9
BT2020_PRIMARIES = 9
PQ, HLG = 16, 18
LUMA_SHARES = {
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    6: (0.299, 0.114),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
"""Red's and blue's, for each matrix."""
MATRICES = {code: code for code in LUMA_SHARES} | {10: BT2020_MATRIX}
"""BT.2020's constant-luminance form is a slip in tagging wherever it is met."""

ACCURATE = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.FULL_CHR_H_INP
)


@dataclass(frozen=True)
class Colour:
    """How a video was stored. Frames stay in its primaries and transfer curve throughout."""

    KEY = "Colour matrix primaries transfer full_range depth mastering_display light_level"
    matrix: int = UNSPECIFIED
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    full_range: bool = False
    depth: int = 8
    mastering_display: bytes = b""
    light_level: bytes = b""
    """HDR10's two notes to the display, as FFmpeg holds them."""

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Colour":
        def tag(code: int) -> int:
            return UNSPECIFIED if code in (0, 3) else code  # reserved

        def note(kind: SideData) -> bytes:
            found = frame.side_data.get(kind)
            return bytes(found) if found else b""

        has_matrix = is_yuv(frame.format)
        return cls(
            matrix=MATRICES.get(frame.colorspace, UNSPECIFIED) if has_matrix else UNSPECIFIED,
            primaries=tag(frame.color_primaries),
            transfer=tag(frame.color_trc),
            full_range=has_matrix and frame.color_range == ColorRange.JPEG,
            depth=max(8, *(component.bits for component in frame.format.components)),
            mastering_display=note(SideData.MASTERING_DISPLAY_METADATA),
            light_level=note(SideData.CONTENT_LIGHT_LEVEL),
        )

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)

    def as_played(self, width: int, height: int) -> "Colour":
        """With each missing tag set to what players assume at that frame size."""
        guess = BT709 if width >= 1280 or height > 576 else BT601_MATRIX
        if self.primaries == BT2020_PRIMARIES:
            guess = BT2020_MATRIX
        primaries = BT2020_PRIMARIES if self.matrix == BT2020_MATRIX else BT709
        return replace(
            self,
            matrix=guess if self.matrix == UNSPECIFIED else self.matrix,
            primaries=primaries if self.primaries == UNSPECIFIED else self.primaries,
            transfer=BT709 if self.transfer == UNSPECIFIED else self.transfer,
        )

    def tag(self, target: av.VideoFrame | av.VideoCodecContext) -> None:
        is_rgb = target.format is not None and target.format.is_rgb
        target.colorspace = RGB_MATRIX if is_rgb else self.matrix
        target.color_range = ColorRange.JPEG if is_rgb or self.full_range else ColorRange.MPEG
        target.color_primaries, target.color_trc = self.primaries, self.transfer


def is_yuv(pixel_format: av.VideoFormat) -> bool:
    return len(pixel_format.components) >= 3 and not pixel_format.is_rgb


def check_matrix(frame: av.VideoFrame, name: str) -> None:
    if is_yuv(frame.format) and frame.colorspace > 3 and frame.colorspace not in MATRICES:
        raise DamvsrError(
            f"Cannot read {name}: FFmpeg cannot convert its colour matrix (YCgCo, ICtCp or such)."
        )


def has_alpha(pixel_format: av.VideoFormat) -> bool:
    return pixel_format.has_palette or any(part.is_alpha for part in pixel_format.components)
