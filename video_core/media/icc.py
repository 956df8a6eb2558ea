"""Bringing frames to sRGB from an ICC profile or from linear light, as a picture viewer does."""

import io
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageCms
from torch import Tensor

MODES = {b"RGB ": "RGB", b"GRAY": "L"}
"""Pillow's, by the colour space in a profile's header."""
SAME_AS_SRGB = 2
"""8-bit levels by which the many profiles of sRGB differ among themselves."""


@lru_cache(8)
def changes_colours(profile: bytes) -> bool:
    """False for sRGB itself, and for a profile that cannot be used, which viewers ignore."""
    if (mode := MODES.get(profile[16:20])) is None:
        return False
    steps = np.arange(0, 256, 15, dtype=np.uint8)
    axes = np.meshgrid(steps, steps, steps) if mode == "RGB" else [steps] * 3
    colours = np.stack(axes, -1).reshape(1, -1, 3)
    try:
        return bool(np.abs(_converted(colours, profile) - colours).max() > SAME_AS_SRGB)
    except (ImageCms.PyCMSError, OSError):
        return False


def from_profile(pixels: Tensor, profile: bytes) -> Tensor:
    """(3 or 4, H, W) in 0-1. Pillow converts 8 bits, so levels between those are interpolated."""
    levels = pixels[:3].permute(1, 2, 0).numpy() * 255
    below = levels.clip(0, 254).astype(np.uint8, "C")
    low, high = _converted(below, profile), _converted(below + 1, profile)
    colours = torch.from_numpy((low + (high - low) * (levels - below)) / 255)
    return torch.cat([colours.permute(2, 0, 1).clamp(0, 1), pixels[3:]])


def from_linear(pixels: Tensor) -> Tensor:
    """(3 or 4, H, W) in 0-1, multiplied by any alpha as in EXR. The curve is IEC 61966-2-1's."""
    light, alpha = pixels[:3], pixels[3:]
    if len(alpha):
        light = torch.where(alpha > 0, light / alpha, light).clamp(0, 1)
    colours = torch.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return torch.cat([colours, alpha])


def _converted(colours: NDArray[np.uint8], profile: bytes) -> NDArray[np.float32]:
    picture = Image.fromarray(colours).convert(MODES[profile[16:20]])
    return np.asarray(_transform(profile).apply(picture), np.float32)


@lru_cache(8)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform:
    srgb = ImageCms.createProfile("sRGB")
    return ImageCms.buildTransform(io.BytesIO(profile), srgb, MODES[profile[16:20]], "RGB")
