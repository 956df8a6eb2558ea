"""Single images: previews, temporal profiles, edited frames and masks."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageCms, ImageOps
from torch import Tensor

from ..runtime.errors import DamvsrError, explained
from ..runtime.files import check_replaceable, replacing
from ..runtime.limits import check_input_size
from ..runtime.listing import IMAGE_SUFFIXES


def to_picture(pixels: Tensor) -> Image.Image:
    """From (H, W, 3) floats in 0-1."""
    return Image.fromarray(pixels.clamp(0, 1).mul(255).round().byte().numpy())


def is_still(path: Path) -> bool:
    """A picture rather than a video. WebP and PNG files may be either."""
    if path.suffix.lower() in (".webp", ".png"):
        with suppress(DamvsrError), open_image(path) as picture:
            return not getattr(picture, "is_animated", False)
    return path.suffix.lower() in IMAGE_SUFFIXES


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with explained(f"read the picture '{path}'"), Image.open(path) as image:
            yield image
    except Image.DecompressionBombError as error:
        raise DamvsrError(f"The picture '{path}' is too large to read.") from error


def read_picture(path: Path) -> Tensor:
    """(H, W, 3 or 4) floats in 0-1, upright and in sRGB, as a picture viewer shows it."""
    with open_image(path) as image:
        check_input_size(*image.size, f"'{path}'")
        picture = ImageOps.exif_transpose(image)
    if picture.mode.startswith("I"):  # converting 16-bit grey would clip it to white
        return torch.from_numpy(np.asarray(picture, np.float32) / 65535)[..., None].repeat(1, 1, 3)
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    if profile := picture.info.get("icc_profile"):
        with suppress(ImageCms.PyCMSError, OSError):  # viewers ignore a profile that does not fit
            theirs, srgb = io.BytesIO(profile), ImageCms.createProfile("sRGB")
            picture = ImageCms.profileToProfile(picture, theirs, srgb, outputMode=mode) or picture
    return torch.from_numpy(np.array(picture.convert(mode))) / 255


def check_still_destination(path: Path, sources: Iterable[Path], overwrite: bool) -> None:
    if path.suffix.lower() != ".png":
        raise DamvsrError(f"Cannot write '{path}': the picture's name must end in .png.")
    check_replaceable(path, [path], sources, overwrite)


def save_still(pixels: Tensor, path: Path) -> None:
    with explained(f"write '{path}'"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            to_picture(pixels).save(partial, "PNG")
