"""The weights that the loaders offer, and fetching the released ones when asked."""

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import folder_paths
from comfy_api.latest import io
from comfy_execution.progress import get_progress_state

from ...damvsr_core.catalogue import (
    BACKWARD,
    CONTROLNETS,
    DECODER_LORA,
    REAL_ESRGAN,
    SVD,
    UPSCALE_MODELS,
    UPSCALERS,
)
from ...video_core.models.releases import Release
from ...video_core.runtime.errors import DamvsrError
from ...video_core.runtime.weights import CHECKPOINT_SUFFIXES
from .host import HOST
from .wording import counted

FOLDER, EAVSR_FOLDER = "damvsr", "eavsr"
RELEASED, NONE = "released", "none"
for _name in (FOLDER, EAVSR_FOLDER):
    folder_paths.add_model_folder_path(_name, str(Path(folder_paths.models_dir, _name)))
# ComfyUI's own Load Upscale Model then finds the Real-ESRGAN that we download.
for _models in folder_paths.get_folder_paths(FOLDER):
    folder_paths.add_model_folder_path("upscale_models", str(REAL_ESRGAN.folder_in(Path(_models))))


def files(*folders: str) -> dict[str, Path]:
    """By the names that a loader shows. A workflow can name no other path."""
    return {
        f"{folder}/{Path(name).as_posix()}": Path(path)
        for folder in (FOLDER, *folders)
        for name in folder_paths.get_filename_list(folder)
        if name.lower().endswith(CHECKPOINT_SUFFIXES)
        and (path := folder_paths.get_full_path(folder, name))
    }


def svd_models() -> dict[str, Path]:
    """Single files with SVD in their names, and diffusers folders."""
    found = {}
    for name, path in files("checkpoints").items():
        if path.parent.name == "image_encoder":
            found[name.rsplit("/", 2)[0]] = path.parents[1]
        elif "svd" in path.name.lower():
            found[name] = path
    return found


def download_input(*releases: Release, optional: bool = False) -> io.Input:
    return io.Boolean.Input(
        "download",
        default=False,
        optional=optional,
        label_on="accept",
        label_off="never",
        tooltip=f"Accept the licences, and fetch the missing files into models/{FOLDER}: "
        + "; ".join(release.described() for release in releases),
    )


def chosen(
    choices: dict[Release, tuple[str, dict[str, Path]]], may_download: bool
) -> dict[Release, Path]:
    """Each choice is a name from a list of files, RELEASED, or NONE, which is left out."""
    paths, missing = {}, []
    for release, (name, offered) in choices.items():
        if name in offered:
            paths[release] = offered[name]
        elif name == RELEASED and (path := _released(release)):
            paths[release] = path
        elif name == RELEASED:
            missing.append(release)
        elif name != NONE:  # a linked input skips ComfyUI's own check
            raise DamvsrError(f"There is no '{name}' in ComfyUI's models folder.")
    if missing and not may_download:
        lacking = missing_by_node(get_progress_state().dynprompt.get_original_prompt())
        raise _refusal(list(dict.fromkeys(chain(missing, *lacking.values()))))
    return paths | {release: fetch(release) for release in missing}


def fetch(release: Release) -> Path:
    from ...video_core.models.downloads import plan_download

    download = plan_download(release, _downloads_folder(), HOST)
    HOST.notify(f"Downloading {download}.")
    HOST.unit = "megabyte"
    try:
        download.fetch(HOST)
    finally:
        HOST.unit = "frame"
    return release.path_in(_downloads_folder())


def missing_by_node(prompt: Mapping[str, Any]) -> dict[str, list[Release]]:
    """What each loader of a whole workflow would stop for."""
    missing = {
        number: [
            each for each in _wanted(node["class_type"], node["inputs"]) if not _released(each)
        ]
        for number, node in prompt.items()
        if "class_type" in node and node["inputs"].get("download") is not True
    }
    return {number: releases for number, releases in missing.items() if releases}


def total_size(releases: Iterable[Release]) -> str:
    """Each states a size such as `10 MB` or `3 to 6 GB`."""
    ends = [0.0, 0.0]
    for release in releases:
        *figures, unit = release.size.split()
        for end in (0, -1):
            ends[end] += float(figures[end]) * (1000 if unit == "GB" else 1)
    unit, figures = ("GB", [f"{end / 1000:.1f}" for end in ends])
    if ends[-1] < 1000:
        unit, figures = "MB", [f"{end:.0f}" for end in ends]
    return f"{' to '.join(dict.fromkeys(figures))} {unit}"


def _wanted(kind: str, inputs: Mapping[str, Any]) -> Iterable[Release]:
    """A linked input is a list, and is not known yet."""
    name = str(inputs.get("model_name"))
    match kind:
        case "DAMVSRModelLoader":
            parts = {"svd": SVD, "backward": BACKWARD, "decoder_lora": DECODER_LORA}
            return [release for key, release in parts.items() if inputs.get(key) == RELEASED]
        case "DAMVSRControlNetLoader" if inputs.get("controlnet") == RELEASED:
            return [release for role, release in CONTROLNETS.items() if inputs.get("role") == role]
        case "DAMVSRUpscalerLoader":
            return UPSCALERS.get(str(inputs.get("upscaler")), ())
        case "EAVSRModelLoader" if name in UPSCALE_MODELS:
            return [UPSCALE_MODELS[name]]
        case "UpscaleModelLoader" if name in REAL_ESRGAN.places:
            return [] if folder_paths.get_full_path("upscale_models", name) else [REAL_ESRGAN]
    return []


def _refusal(missing: list[Release]) -> DamvsrError:
    places = (f"- {each.described()}: {each.by_hand(_downloads_folder())}" for each in missing)
    return DamvsrError(
        f"This workflow lacks {counted(len(missing), 'model')}, {total_size(missing)} in all. "
        "Press Get models on a loader, turn on each loader's download, or fetch them yourself:\n"
        + "\n".join(places)
    )


def _downloads_folder() -> Path:
    return Path(folder_paths.get_folder_paths(FOLDER)[0])


def _released(release: Release) -> Path | None:
    found = release.find(map(Path, folder_paths.get_folder_paths(FOLDER)))
    if release == SVD and not found:
        return next((p for p in svd_models().values() if p.name == "svd.safetensors"), None)
    return found
