"""The metrics' names, and how each paper measures. Importable without PyTorch."""

from dataclasses import dataclass, replace
from typing import Literal

LABELS = {
    "psnr": "PSNR",
    "ssim": "SSIM",
    "lpips": "LPIPS",
    "lpips-vgg": "LPIPS-VGG",
    "dists": "DISTS",
    "flicker": "Flicker",
    "ewarp": "E_warp",
    "ewarp-truth": "E_warp of the truth",
    "stray": "Stray",
    "pulse": "Pulse",
    "acutance": "Acutance",
    "speckle": "Speckle",
    "musiq": "MUSIQ",
    "clip-iqa": "CLIP-IQA",
    "brisque": "BRISQUE",
    "dover": "DOVER",
}
NEED_TRUTH = ("psnr", "ssim", "lpips", "lpips-vgg", "dists", "flicker", "ewarp-truth")
OF_WORST_FRAME = ("stray", "pulse")
"""They look for damage, which a mean would hide. Of several videos, too, the worst counts."""
SHARPNESS_METRICS = ("acutance", "speckle")
"""Measured against a bicubic upscale of the source."""
NEED_SOURCE = ("stray", *SHARPNESS_METRICS)
NO_REFERENCE = ("musiq", "clip-iqa", "brisque", "dover")


@dataclass(frozen=True)
class Protocol:
    with_truth: tuple[str, ...]
    without_truth: tuple[str, ...] = ()
    luma: bool = False
    """PSNR and SSIM on BT.601 luma, with MATLAB's SSIM; otherwise on RGB, with scikit-image's."""
    scale: int | None = None
    inputs: Literal["recorded", "bicubic"] | None = None
    """Where a model's input comes from, when the protocol can run one."""
    chunk: int | None = None
    """The model sees this many frames at a time."""


_REALVSR = Protocol(("psnr", "ssim", "lpips"), scale=2, inputs="recorded", chunk=10)
PROTOCOLS = {
    "all": Protocol(
        tuple(name for name in LABELS if name not in (*OF_WORST_FRAME, *SHARPNESS_METRICS)),
        ("ewarp", *OF_WORST_FRAME, *SHARPNESS_METRICS, *NO_REFERENCE),
    ),
    "realvsr": _REALVSR,
    "mvsr4x": replace(_REALVSR, scale=4),
    "vid4": Protocol(("psnr", "ssim"), luma=True, scale=4, inputs="bicubic"),
    "dam-vsr": Protocol(("psnr", "ssim", "lpips", "ewarp"), NO_REFERENCE),
}


def format_score(value: float) -> str:
    return f"{value:.{2 if abs(value) >= 10 else 4}f}"
