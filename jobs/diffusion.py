"""Restoring and editing with DAM-VSR."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import Tensor

from ..damvsr_core.concatenate import concatenate
from ..damvsr_core.control import Control
from ..damvsr_core.keyframes import CLIP_LENGTH, plan_keyframes
from ..damvsr_core.loading.models import ControlNet, Svd
from ..damvsr_core.presets import Preset, preset_named
from ..damvsr_core.references import Enhancer, References, make_references
from ..damvsr_core.scheduler import LatentClips
from ..damvsr_core.store import ClipStore
from ..damvsr_core.tiles import Tiling
from ..video_core.errors import check_type
from ..video_core.host import Host
from ..video_core.mask import confine
from ..video_core.reel import Reel
from ..video_core.video import Video
from .upscale import faithfully


def restore(
    video: Video,
    scale: float | None = None,
    *,
    model: Svd,
    controlnet: ControlNet,
    upscaler: Enhancer | None = None,
    pictures: Mapping[int, Tensor] | None = None,
    height: int | None = None,
    **sampling: Any,
) -> Video:
    """Enlarge with DAM-VSR. The keyframes are `pictures`, or drawn by `upscaler`.

    The other options are those of `sample`.
    """
    references = make_references(plan_keyframes(video, scale, height=height), pictures, upscaler)
    return concatenate(sample(model, references, [Control(controlnet, video)], **sampling))


def edit(
    video: Video,
    pictures: Mapping[int, Tensor],
    *,
    model: Svd,
    controls: Sequence[Control] = (),
    mask: Video | None = None,
    scale: float | None = None,
    height: int | None = None,
    preset: str | Preset = "edit",
    **sampling: Any,
) -> Video:
    """Make each shot follow its edited frames (section 3.4), at the video's own size by default.

    The other options are those of `sample`.
    """
    scale = 1 if scale is None and height is None else scale
    keyframes = plan_keyframes(video, scale, height=height, anchors=pictures)
    clips = sample(model, make_references(keyframes, pictures), controls, preset, **sampling)
    return confine(concatenate(clips), video, mask)


def sample(
    model: Svd,
    references: References,
    controls: Sequence[Control] = (),
    preset: str | Preset = "real-world",
    seed: int = 0,
    tiling: Tiling | None = None,
    store: ClipStore | None = None,
    host: Host | None = None,
) -> LatentClips:
    """The clips that `concatenate` turns into a video."""
    check_type("The model", model, Svd, "load_svd")
    check_type("References", references, References, "make_references")
    preset, plan = preset_named(preset), references.keyframes
    if preset.needs_no_upscaler and not references.enhancer:
        enlarged = faithfully(plan.video, plan.size, host)
        references = replace(references, enhancer=_FramesOf(enlarged))
    return LatentClips(model, references, controls, preset, seed, tiling, store, host)


class _FramesOf:
    """References from an enlargement of the whole video."""

    def __init__(self, video: Video) -> None:
        self.reel = Reel(video)

    @cached_property
    def recipe(self) -> str:
        return self.reel.video.fingerprint()

    def enhance(self, index: int, frame: Tensor, host: Host) -> Tensor:
        enlarged = self.reel.at(index)
        if index >= len(self.reel.video) - CLIP_LENGTH:  # the last keyframe may not be asked for
            self.reel.close()
        return enlarged[:3]
