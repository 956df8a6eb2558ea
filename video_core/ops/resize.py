"""The size of a result, and bringing frames to it."""

from fractions import Fraction

from torch import Tensor
from torch.nn import functional as F

from ..runtime.choices import DEFAULT_SCALE, LARGEST_SCALE, SMALLEST_SCALE
from ..runtime.errors import DamvsrError
from ..runtime.limits import check_output_size
from ..video import Video

LOWEST = 16
SHAPE_TOLERANCE = 1.05
"""Image models round their sides to multiples of 8 or 64, which stretches a picture a little."""


def output_size(
    video: Video,
    scale: float | None = None,
    height: int | None = None,
    may_downscale: bool = False,
    width: int | None = None,
) -> tuple[int, int]:
    """Width and height in square pixels, from a scale, a side, or both sides of a box to fit.

    Pixels are made square by stretching, never by squeezing. A side that follows from the other is
    made even, as most codecs need.
    """
    if scale is not None and (height, width) != (None, None):
        raise DamvsrError("Give a scale or a size in pixels, not both.")
    aspect = float(video.pixel_aspect)
    shown_width, shown_height = video.width * max(aspect, 1), video.height / min(aspect, 1)
    if width is not None and (height is None or width * shown_height < height * shown_width):
        _check_side(width, video.width, "wide", may_downscale)
        height = _even(shown_height * width / shown_width, height)
    elif height is not None:
        _check_side(height, video.height, "high", may_downscale)
        width = _even(shown_width * height / shown_height, width)
    else:
        scale = DEFAULT_SCALE if scale is None else scale
        if not SMALLEST_SCALE <= scale <= LARGEST_SCALE:
            raise DamvsrError(
                f"The scale must be between {SMALLEST_SCALE} and {LARGEST_SCALE}, not {scale:g}."
            )
        width, height = round(shown_width * scale), round(shown_height * scale)
        width, height = (width, height) if aspect == 1 else (width + width % 2, height + height % 2)
    check_output_size(width, height)
    return width, height


def _even(side: float, most: int | None) -> int:
    even = 2 * max(round(side / 2), 1)
    return even if most is None or even <= most else max(even - 2, 1)


def _check_side(asked: int, side: int, word: str, may_downscale: bool) -> None:
    least = min(LOWEST, side) if may_downscale else SMALLEST_SCALE * side
    if not least <= asked <= LARGEST_SCALE * side:
        raise DamvsrError(
            f"A video {side} pixels {word} can be made {least} to {LARGEST_SCALE * side} {word}, "
            f"not {asked}."
        )


def check_shape(width: int, height: int, video: Video, what: str) -> None:
    """A picture that goes with a video may have its shape as it is stored, or as it is shown."""
    stretch = width * video.height / (height * video.width)
    if all(max(x, 1 / x) > SHAPE_TOLERANCE for x in (stretch, stretch / video.pixel_aspect)):
        raise DamvsrError(
            f"{what} is {width}x{height}, another shape than the video's {video.width}x"
            f"{video.height}: it may be of any size, but not cropped or padded."
        )


def resize(frame: Tensor, width: int, height: int) -> Tensor:
    """(C, H, W), by antialiased bicubic interpolation."""
    if frame.shape[-2:] == (height, width):
        return frame
    return F.interpolate(frame[None], (height, width), mode="bicubic", antialias=True)[0]


def resized(video: Video, width: int, height: int) -> Video:
    """With square pixels. At its own size a video keeps its frames exactly."""
    return video.mapped(
        lambda frame: resize(frame, width, height).clamp(0, 1),
        ("resized", width, height),
        width=width,
        height=height,
        pixel_aspect=Fraction(1),
    )
