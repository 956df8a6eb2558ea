"""The published models that the jobs use."""

from collections.abc import Sequence
from pathlib import Path

from ..video_core.metrics.vgg import VGG16
from ..video_core.models.releases import Release
from ..video_core.runtime.errors import DamvsrError
from .presets import PRESETS, Preset

_UNSTATED = "licence on its page"
SVD = Release(
    "svd",
    "Stable Video Diffusion",
    "stabilityai/stable-video-diffusion-img2vid",
    ("unet", "vae", "image_encoder"),
    "4.5 GB",
    "Stability AI Community License",
)
_DAM_VSR = "Fucius/DAM-VSR"
CONTROLNET = Release(
    "controlnet", "DAM-VSR's ControlNet", _DAM_VSR, ("controlnet",), "1.4 to 2.7 GB", _UNSTATED
)
BACKWARD = Release(
    "backward", "DAM-VSR's backward UNet", _DAM_VSR, ("unet",), "3 to 6 GB", _UNSTATED
)
DECODER_LORA = Release("lora", "DAM-VSR's decoder LoRA", _DAM_VSR, ("lora",), "10 MB", _UNSTATED)
DEPTH_CONTROLNET = Release(
    "depth-controlnet",
    "Ciara Rowles's depth ControlNet",
    "CiaraRowles/temporal-controlnet-depth-svd-v1",
    ("controlnet",),
    "2.7 GB",
    "no licence stated",
)
DEPTH_ESTIMATOR = Release(
    "depth-estimator",
    "Depth Anything V2 Small",
    "depth-anything/Depth-Anything-V2-Small-hf",
    ("",),
    "100 MB",
    "Apache-2.0",
)
REAL_ESRGAN = Release(
    "realesrgan",
    "Real-ESRGAN x4plus",
    "Comfy-Org/Real-ESRGAN_repackaged",
    ("RealESRGAN_x4plus.safetensors",),
    "67 MB",
    "BSD-3-Clause",
)
REALESR_GENERAL = Release(
    "realesr-general",
    "Real-ESRGAN general x4 v3",
    "xinntao/Real-ESRGAN",
    (_file := "realesr-general-x4v3.pth",),
    "5 MB",
    "BSD-3-Clause",
    f"https://github.com/xinntao/Real-ESRGAN/releases/download/v0.2.5.0/{_file}",
    "8dc7edb9ac80ccdc30c3a5dca6616509367f05fbc184ad95b731f05bece96292",
)
REAL_BASICVSR = Release(
    "realbasicvsr",
    "RealBasicVSR",
    "open-mmlab/RealBasicVSR",
    (_file := "realbasicvsr_c64b20_1x30x8_lr5e-5_150k_reds_20211104-52f77c2c.pth",),
    "148 MB",
    "Apache-2.0",
    f"https://download.openmmlab.com/mmediting/restorers/real_basicvsr/{_file}",
    "52f77c2c835aaa3fe675b3959b2f85010a6c6f63f77f7e279394646e55a4e376",
)
UPSCALE_MODELS = {each.name: each for each in (REAL_BASICVSR, REALESR_GENERAL, REAL_ESRGAN)}
"""What `upscale` can be asked for by name, beside the bundled models."""
_S_LAB = "S-Lab License 1.0, for non-commercial use only"
INVSR = Release(
    "invsr",
    "InvSR's noise predictor",
    "OAOA/InvSR",
    ("noise_predictor_sd_turbo_v5.pth",),
    "135 MB",
    _S_LAB,
)
SD_TURBO = Release(
    "sd-turbo",
    "SD-Turbo",
    "stabilityai/sd-turbo",
    ("unet", "vae", "text_encoder"),
    "2.6 GB",
    "Stability AI Community License",
)
RESSHIFT = Release(
    "resshift",
    "ResShift",
    _DAM_VSR,
    ("resshift_realsrx4_s4_v3.pth", "autoencoder_vq_f4.pth"),
    "700 MB",
    _S_LAB,
)
UPSCALERS = {"invsr": (INVSR, SD_TURBO), "resshift": (RESSHIFT,), "realesrgan": (REAL_ESRGAN,)}
"""Each is a module of `upscalers`, whose `load` takes the paths of these releases."""
UPSCALER_RELEASES = tuple(release for releases in UPSCALERS.values() for release in releases)
CONTROLNETS = {"rgb": CONTROLNET, "depth": DEPTH_CONTROLNET}
RELEASES = (
    SVD,
    CONTROLNET,
    BACKWARD,
    DECODER_LORA,
    DEPTH_CONTROLNET,
    DEPTH_ESTIMATOR,
    *UPSCALER_RELEASES,
    REALESR_GENERAL,
    REAL_BASICVSR,
    VGG16,
)


def needed_by(preset: Preset) -> list[Release]:
    return [
        SVD,
        CONTROLNETS[preset.role],
        *[BACKWARD] * preset.sampling.bidirectional,
        *[DECODER_LORA] * preset.finish.decoder_lora,
        *[REAL_ESRGAN] * (preset.restores and not preset.needs_no_upscaler),
        *[DEPTH_ESTIMATOR] * (preset.role == "depth"),
    ]


def releases_named(names: Sequence[str]) -> list[Release]:
    """A preset's or an upscaler's name stands for all that it needs."""
    known = {name: needed_by(preset) for name, preset in PRESETS.items()}
    known |= {release.name: [release] for release in RELEASES}
    known |= {name: list(releases) for name, releases in UPSCALERS.items()}
    for name in names:
        if name not in known:
            raise DamvsrError(f"There is no '{name}' to download: choose from {', '.join(known)}.")
    return list(dict.fromkeys(release for name in names for release in known[name]))


def locate(releases: Sequence[Release], models: Path) -> dict[Release, Path]:
    """Nothing is downloaded: what is missing is named, with the command that fetches it."""
    if missing := [release for release in releases if not release.find([models])]:
        titles, names = zip(*((release.title, release.name) for release in missing), strict=True)
        raise DamvsrError(
            f"'{models}' lacks {', '.join(titles)}: "
            f'run damvsr download {" ".join(names)} --models "{models}".'
        )
    return {release: release.path_in(models) for release in releases}
