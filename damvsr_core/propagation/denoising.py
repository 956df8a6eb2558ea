"""Removing from any frame the noise that a reference removed from its own. Images are (1, C, H, W).

Noise is measured in each band of a Laplacian pyramid, as the energy that the flatter half of the
frame has and the reference lacks. A painted frame lacks none.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...video_core.ops.blur import blur
from ...video_core.ops.flow import halve
from ...video_core.ops.warp import stretch
from .neighbourhoods import energy

BANDS = 6
STRONGEST = 16 / 255
"""The deviation of noise at the source's resolution. It halves with each coarser band."""
FAINTEST = 0.1 / 255
FLAT_SHARE = 0.25
CLUMPS = 0.9
"""The quantile that stands for the noise, which compression leaves in clumps."""
SAMPLES = 1 << 14


def noise_levels(frame: Tensor, reference: Tensor, scale: float) -> Tensor:
    """Each band's energy, (BANDS,) on the CPU. `frame` is the source, upscaled by `scale`."""
    levels = torch.zeros(BANDS)
    for index, bands in enumerate(zip(_bands(frame), _bands(reference), strict=True)):
        step = int((bands[0][0, 0].numel() / SAMPLES) ** 0.5) or 1
        given, kept = (_power(band)[..., ::step, ::step].cpu() for band in bands)
        live = given > FAINTEST**2  # not black bars
        given, kept = given[live], kept[live]
        if (given - kept)[given <= given.nanmedian()].nanmedian() > FAINTEST**2:
            noise = (given - kept)[kept <= kept.nanquantile(FLAT_SHARE)].nanquantile(CLUMPS)
            levels[index] = noise.clamp(0, (STRONGEST * min(scale / 2**index, 1)) ** 2)
        elif 2**index >= scale:  # what coarser bands lack is paint, not noise
            break
    return levels


def detail_of(image: Tensor) -> Tensor:
    """The local energy of its finest band."""
    return _power(next(_bands(image)))


def noise_in(image: Tensor, levels: Tensor) -> Tensor:
    """What a Wiener filter takes away."""
    noise = image.new_zeros(1, 1, 1, 1)
    for band, level in reversed(list(zip(_bands(image), levels.tolist(), strict=True))):
        share = (level / (_power(band) + 1e-12)).clamp(max=1)
        noise = torch.addcmul(stretch(noise, band.shape[-2:]), band, share)
    return noise


def _bands(image: Tensor) -> Iterator[Tensor]:
    for _ in range(BANDS):
        coarse = blur(halve(image))
        yield image - stretch(coarse, image.shape[-2:])
        image = coarse


def _power(band: Tensor) -> Tensor:
    return blur(blur(energy(band)), 2)
