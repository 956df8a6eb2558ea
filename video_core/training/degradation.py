"""What happens to a clip between the scene and a small video file."""

import math
import random
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from ..ops.blur import gaussian_blur
from ..ops.downscale import downscale, to_8_bits
from .codecs import Codec, compress, compress_frames, interlace
from .recipe import Settings

Share = Annotated[float, Field(ge=0, le=1)]
Sigma = Annotated[float, Field(gt=0, le=100)]
Factor = Annotated[float, Field(ge=0.1, le=4)]
JpegQuality = Annotated[int, Field(ge=1, le=100)]
Crf = Annotated[int, Field(ge=1, le=51)]

REENCODE_CRF = 15, 26
TO_YCBCR = torch.tensor([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])


class Damage(Settings):
    """The share of damaged clips that suffer each kind, and the range of its strength."""

    blur: Share = 0
    blur_sigma: tuple[Sigma, Sigma] = (0.2, 3)
    """Of a Gaussian at any angle, in the truth's pixels."""
    isotropic: Share = 0
    """Of the blurred clips: sigma is the same in every direction."""
    box: Share = 0.3
    """Downscaling by a box filter, which aliases more, as many cameras and scalers do."""
    soften: Share = 0.3
    sharpen: Share = 0
    """An unsharp mask, which leaves halos."""
    tape: Share = 0
    """Analogue wear: soft along the lines, with colour that bleeds, ringing and grain."""
    interlace: Share = 0
    """Of the tapes: stored as interlaced MPEG-2, and deinterlaced."""
    rescale: Share = 0
    rescale_by: tuple[Factor, Factor] = (0.5, 1.5)
    """The noise and compression then happen at another size."""
    noise: Share = 0.45
    noise_sigma: tuple[Sigma, Sigma] = (1, 10)
    """In 8-bit levels."""
    grain: Share = 0
    """Of the noisy clips: the noise is coarse, and coarser in colour than in brightness."""
    jpeg: Share = 0
    jpeg_quality: tuple[JpegQuality, JpegQuality] = (30, 95)
    compress: Share = 0.9
    compress_noisy: Share = 0.5
    """In place of `compress` for noisy clips, since a codec removes most of the noise."""
    codecs: tuple[Codec, ...] = Field(default=("h264",), min_length=1)
    crf: tuple[Crf, Crf] = (16, 34)
    reencode: Share = 0
    """A last pass through H.264 at the final size, as when a site transcodes an upload."""
    rounds: int = Field(default=1, ge=1, le=4)
    """With 2, everything after downscaling may happen again, as to a video that is shared on."""


MILD = Damage()
SEVERE = Damage(
    blur=1,
    rescale=0.8,
    noise=0.8,
    noise_sigma=(1, 25),
    jpeg=0.8,
    compress=1,
    compress_noisy=1,
    codecs=("h264", "mpeg4"),
    crf=(18, 38),
    rounds=2,
)
"""After RealBasicVSR's second-order model, for networks that are to invent what is lost."""


def degrade(
    clip: Tensor, scale: int, damaged: float, rng: random.Random, damage: Damage = MILD
) -> Tensor:
    """Downscale (T, 3, H, W) to 8 bits. A `damaged` share of clips also suffers the damage."""
    if rng.random() >= damaged:
        return to_8_bits(downscale(clip, scale))
    if draw_bernoulli(damage.blur, rng):
        clip = _blurred(clip, damage.blur_sigma, draw_bernoulli(damage.isotropic, rng), rng)
    small = F.avg_pool2d(clip, scale) if draw_bernoulli(damage.box, rng) else downscale(clip, scale)
    for _ in range(damage.rounds):
        small = _worn(small, damage, rng)
    if draw_bernoulli(damage.reencode, rng):
        small = compress(small, rng.randint(*REENCODE_CRF))
    return to_8_bits(small)


def normal(rng: random.Random, *shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(rng.getrandbits(32)))


def draw_bernoulli(probability: float, rng: random.Random) -> bool:
    """A `probability` of 0 does not advance `rng`, so an unused option changes no clip."""
    return probability > 0 and rng.random() < probability


def _worn(clip: Tensor, damage: Damage, rng: random.Random) -> Tensor:
    height, width = clip.shape[-2:]
    if draw_bernoulli(damage.soften, rng):
        soft = F.avg_pool2d(F.pad(clip, (1, 1, 1, 1), mode="replicate"), 3, stride=1)
        clip = torch.lerp(clip, soft, rng.uniform(0, 0.5))
    if draw_bernoulli(damage.tape, rng):
        clip = _taped(clip, rng)
        if draw_bernoulli(damage.interlace, rng):
            deinterlacer = rng.choice(("bwdif", "bwdif", "yadif"))
            return interlace(clip, rng.randint(14, 27), deinterlacer, rng.random() < 0.5)
    if draw_bernoulli(damage.sharpen, rng):
        clip = _sharpened(clip, rng)
    if draw_bernoulli(damage.rescale, rng):
        factor = rng.uniform(*damage.rescale_by)
        clip = _resized(clip, math.ceil(height * factor), math.ceil(width * factor), rng)
    is_noisy = draw_bernoulli(damage.noise, rng)
    if is_noisy and draw_bernoulli(damage.grain, rng):
        clip = _grainy(clip, rng.uniform(*damage.noise_sigma), rng)
    elif is_noisy:
        noise = normal(rng, len(clip), rng.choice((1, 3)), *clip.shape[-2:])
        clip = clip + noise * rng.uniform(*damage.noise_sigma) / 255
    if draw_bernoulli(damage.jpeg, rng):
        clip = compress_frames(clip, rng.randint(*sorted(damage.jpeg_quality)))
    if draw_bernoulli(damage.compress_noisy if is_noisy else damage.compress, rng):
        crf = rng.randint(*sorted(damage.crf))
        codec = rng.choice(damage.codecs) if len(damage.codecs) > 1 else damage.codecs[0]
        clip = compress(clip, crf, codec)
    return clip if clip.shape[-2:] == (height, width) else _resized(clip, height, width, rng)


def _taped(clip: Tensor, rng: random.Random) -> Tensor:
    luma, chroma = _mixed(clip, TO_YCBCR).split([1, 2], 1)
    luma = _smooth(luma, 0.1, rng.uniform(0.3, 1.4))
    chroma = _smooth(chroma, rng.uniform(0.1, 0.7), rng.uniform(0.7, 4.5))
    if rng.random() < 0.75:
        luma = _sharpened(luma, rng)
    clip = _mixed(torch.cat([luma, chroma], 1), TO_YCBCR.inverse())
    return _grainy(clip, rng.uniform(0.5, 7), rng)


def _sharpened(clip: Tensor, rng: random.Random) -> Tensor:
    across = rng.uniform(0.6, 1.4)
    return torch.lerp(clip, _smooth(clip, across * rng.uniform(0.4, 1), across), -rng.random())


def _grainy(clip: Tensor, sigma: float, rng: random.Random) -> Tensor:
    luma, chroma = normal(rng, *clip.shape).split([1, 2], 1)
    luma = _smooth(luma, *[rng.choice((0.1, 0.1, rng.uniform(0.3, 0.8)))] * 2)
    chroma = _smooth(chroma, *[rng.uniform(0.1, 1.3)] * 2)
    noise = torch.cat([luma / luma.std(), chroma / chroma.std() * rng.uniform(0, 1.3)], 1)
    return clip + _mixed(noise, TO_YCBCR.inverse()) * sigma / 255


def _mixed(clip: Tensor, matrix: Tensor) -> Tensor:
    return torch.einsum("oi,tihw->tohw", matrix, clip)


def _smooth(clip: Tensor, down: float, across: float) -> Tensor:
    return gaussian_blur(clip, (down, across), (round(3 * down), round(3 * across)))


def _resized(clip: Tensor, height: int, width: int, rng: random.Random) -> Tensor:
    mode = rng.choice(("bilinear", "bicubic"))
    return F.interpolate(clip, (height, width), mode=mode, antialias=rng.random() < 0.5)


def _blurred(
    clip: Tensor, sigmas: tuple[float, float], is_isotropic: bool, rng: random.Random
) -> Tensor:
    along, across, angle = rng.uniform(*sigmas), rng.uniform(*sigmas), rng.uniform(0, math.pi)
    across = along if is_isotropic else across
    reach = math.ceil(3 * max(along, across))
    x = torch.arange(-reach, reach + 1.0)
    y, cos, sin = x[:, None], math.cos(angle), math.sin(angle)
    distance = ((x * cos + y * sin) / along) ** 2 + ((y * cos - x * sin) / across) ** 2
    kernel = torch.exp(-distance / 2)
    padded = F.pad(clip, [reach] * 4, mode="replicate")
    size = [-(-length // 32) * 32 for length in padded.shape[-2:]]  # large primes are slow
    spectrum = torch.fft.rfft2(padded, size) * torch.fft.rfft2(kernel / kernel.sum(), size)
    return torch.fft.irfft2(spectrum, size)[
        ..., 2 * reach : padded.shape[-2], 2 * reach : padded.shape[-1]
    ]
