"""Float RGB from FFmpeg's frames, and back. The floats are only ever on the model's device."""

from collections.abc import Callable

import av
import numpy as np
import torch
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ..runtime.devices import CPU, constant, download, upload
from ..runtime.errors import unless_out_of_memory
from .colour import ACCURATE, LUMA_SHARES, Colour, has_alpha, is_yuv

BAND_PIXELS = 1 << 18
"""A CPU converts this many at a time, so that the steps between stay in its cache."""


class ToTensor:
    """Decoded frames, whatever their format, as float32 (3 or 4, H, W) in 0-1 of a given size."""

    def __init__(self, alpha: bool, device: torch.device = CPU) -> None:
        self.alpha, self.device, self.reformatter = alpha, device, VideoReformatter()

    def __call__(self, frame: av.VideoFrame, size: tuple[int, int]) -> Tensor:
        """Sampled clips' keys hash the pixels, so their values must never change."""
        colour = Colour.of(frame).as_played(frame.width, frame.height)
        if not is_yuv(frame.format):
            packed = self._convert(frame, size, _packed_format(colour.depth, self.alpha))
            levels = self._uploaded(np.require(packed.to_ndarray(), requirements="W"))
            return levels.float().div_(torch.iinfo(levels.dtype).max).permute(2, 0, 1)
        colour.tag(frame)
        rgb = self._convert(frame, size, "gbrap16le" if self.alpha else "gbrp16le")
        green, blue, red, *alpha = map(self._uploaded, _planes(rgb))
        return _as_floats([red, green, blue, *alpha], frame.format.name)

    def _uploaded(self, levels: NDArray[np.integer]) -> Tensor:
        return upload(torch.from_numpy(levels), self.device)

    def _convert(
        self, frame: av.VideoFrame, size: tuple[int, int], pixel_format: str
    ) -> av.VideoFrame:
        return self.reformatter.reformat(
            frame,
            *size,
            pixel_format,
            interpolation=ACCURATE,
            src_color_range=frame.color_range,
            dst_color_range=ColorRange.JPEG,
            threads=1,
        )


class FromTensor:
    """Float (3 or 4, H, W) frames in the given pixel format, tagged. YUV is limited range.

    Alpha that the format cannot hold is composited over black. A side that chroma subsampling
    cannot divide gains a copy of its last line.
    """

    def __init__(self, pixel_format: str, colour: Colour) -> None:
        self.format, self.colour = av.VideoFormat(pixel_format), colour
        self.alpha, self.depth = has_alpha(self.format), self.format.components[0].bits
        self.steps = 2 // self.format.chroma_width(2), 2 // self.format.chroma_height(2)
        self.reformatter = VideoReformatter()

    def padded_size(self, width: int, height: int) -> tuple[int, int]:
        return width + -width % self.steps[0], height + -height % self.steps[1]

    def __call__(self, frame: Tensor) -> Callable[[], av.VideoFrame]:
        """A card begins now. The function, on any thread, waits for it or does the CPU's work."""
        if not frame.is_cpu:
            with unless_out_of_memory():
                return self.begin(frame)
        on_cpu = frame.cpu()
        return lambda: self.begin(on_cpu)()

    def begin(self, frame: Tensor) -> Callable[[], av.VideoFrame]:
        pixels = frame[:3] * frame[3:] if len(frame) == 4 and not self.alpha else frame
        height, width = pixels.shape[1:]
        if (size := self.padded_size(width, height)) != (width, height):
            pixels = F.pad(pixels, (0, size[0] - width, 0, size[1] - height), "replicate")
        # Chroma's dither repeats every four rows.
        rows = 4 * max(BAND_PIXELS // (4 * width), 1) if pixels.is_cpu else size[1]
        kind = torch.uint8 if self.depth == 8 else torch.uint16
        bands = [
            [download(plane.to(kind)) for plane in self._levels(band.clamp(0, 1))]
            for band in pixels.split(rows, 1)
        ]
        return lambda: self._frame(
            [[arrived().numpy() for arrived in band] for band in bands], size
        )

    def _levels(self, pixels: Tensor) -> list[Tensor]:
        if is_yuv(self.format):
            return self._yuv(pixels.contiguous())
        return [pixels.mul_(2**self.depth - 1).round_().permute(1, 2, 0).flatten(1)]

    def _yuv(self, pixels: Tensor) -> list[Tensor]:
        """ITU-T H.273, eq. 38-40. Each plane is ready to be rounded down."""
        (red, blue), unit = LUMA_SHARES[self.colour.matrix], 1 << (self.depth - 8)
        luma = np.array([red, 1 - red - blue, blue])
        blueness, redness = (np.eye(3)[[2, 0]] - luma) / (2 - 2 * luma[[2, 0], None])
        coarse, total = _subsampled(pixels[:3], *self.steps)
        planes = [self._mixed(pixels, 219 * unit * luma, 16 * unit)]
        for shares in (blueness, redness):
            planes.append(self._mixed(coarse, 224 * unit / total * shares, 128 * unit))
        return planes + [plane.mul_(2**self.depth - 1).round_() for plane in pixels[3:]]

    def _mixed(self, rgb: Tensor, shares: NDArray[np.floating], offset: int) -> Tensor:
        red, green, blue = shares.tolist()
        start = _rounding(rgb, *rgb.shape[1:], offset, self.depth == 8)
        return start.add(rgb[0], alpha=red).add_(rgb[1], alpha=green).add_(rgb[2], alpha=blue)

    def _frame(
        self, bands: list[list[NDArray[np.integer]]], size: tuple[int, int]
    ) -> av.VideoFrame:
        layout = PLANAR.get(self.format.name, self.format.name)
        if not is_yuv(self.format):
            layout = _packed_format(self.depth, self.alpha)
        frame = av.VideoFrame(*size, layout)
        for plane, *parts in zip(frame.planes, *bands, strict=True):
            rows = np.frombuffer(memoryview(plane), parts[0].dtype).reshape(plane.height, -1)
            np.concatenate(parts, out=rows[:, : parts[0].shape[1]])
        self.colour.tag(frame)
        if layout != self.format.name:  # the same values, packed otherwise
            frame = self.reformatter.reformat(frame, format=self.format.name, threads=1)
            self.colour.tag(frame)
        return frame


PLANAR = {"nv12": "yuv420p", "p010le": "yuv420p10le"}
"""Hardware encoders take the two chroma planes interleaved."""


def _as_floats(planes: list[Tensor], yuv_format: str) -> Tensor:
    pixels = planes[0].new_empty(len(planes), *planes[0].shape, dtype=torch.float32)
    peaks = _peaks(pixels, yuv_format, len(planes) == 4)
    for channel, levels, peak in zip(pixels, planes, peaks, strict=True):
        channel.copy_(levels).div_(peak).clamp_(max=1)  # while the plane is in the cache
    return pixels


def _subsampled(rgb: Tensor, across: int, down: int) -> tuple[Tensor, int]:
    """Sums that lie between two rows and on the left column, and how many pixels each counts."""
    rgb = rgb[:, ::2] + rgb[:, 1::2] if down == 2 else rgb
    if across == 1:
        return rgb, down
    sums = torch.add(rgb[..., 1::2], rgb[..., ::2], alpha=2)
    sums[..., 1:] += rgb[..., 1:-1:2]
    sums[..., 0] += rgb[..., 0]
    return sums, 4 * down


@constant
def _rounding(height: int, width: int, offset: int, dithers: bool) -> Tensor:
    """An ordered dither gives 8 bits the smoothness of 10, and leaves whole levels as they are."""
    cell = torch.tensor([[1, 5], [7, 3]]) / 8 if dithers else torch.full((2, 2), 0.5)
    return (cell + offset).repeat(height // 2 + 1, width // 2 + 1)[:height, :width].contiguous()


@constant
def _peaks(yuv_format: str, alpha: bool) -> Tensor:
    """Opaque white in 16-bit planar RGB, per channel.

    Next to YUV, FFmpeg takes 255 * 256 for white rather than 65535: enough to shift every
    highlight by a level. It is measured because it is not a documented figure.
    """
    white = av.VideoFrame.from_ndarray(np.full((16, 16, 4), 255, np.uint8), "rgba")
    layout = "yuva444p" if "yuva" in yuv_format else "yuv444p"
    yuv = white.reformat(format=layout, dst_color_range=ColorRange.MPEG, interpolation=ACCURATE)
    rgb = yuv.to_ndarray(
        format="gbrap16le", src_color_range=ColorRange.MPEG, interpolation=ACCURATE
    )
    return torch.from_numpy(rgb[8, 8, : 3 + alpha, None, None].astype(np.float32))


def _planes(frame: av.VideoFrame) -> list[NDArray[np.uint16]]:
    return [
        np.frombuffer(memoryview(plane), np.uint16).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]


def _packed_format(depth: int, alpha: bool) -> str:
    return (("rgb24", "rgba"), ("rgb48le", "rgba64le"))[depth > 8][alpha]
