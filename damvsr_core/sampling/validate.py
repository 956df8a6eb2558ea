"""What would stop a job or spoil it, found before any sampling."""

from collections.abc import Sequence

from ...video_core.runtime.errors import DamvsrError
from ..control.control import Control
from ..keyframes.plan import STRIDE
from ..keyframes.references import References
from ..loading.models import Svd
from ..presets import Preset
from .clips import Clip


def check_job(
    model: Svd,
    references: References,
    controls: Sequence[Control],
    preset: Preset,
    clips: Sequence[Clip],
) -> None:
    plan = references.keyframes
    given = len(references.in_shot(plan.indices))
    if plan.spacing > STRIDE:
        raise DamvsrError(
            f"Sampling needs a keyframe spacing of at most {STRIDE}, not {plan.spacing}: "
            "only propagation takes more."
        )
    _check_roles(controls, preset)
    for control in controls:
        control.check_fits(model, plan.video)
    if preset.restores and given < len(plan.indices):
        raise DamvsrError(
            f"The {preset.name} preset needs a reference at each of the {len(plan.indices)} "
            f"keyframes and has {given}: give the rest, or a GAN or generative image upscaler."
        )
    if not clips:
        raise DamvsrError("There is nothing to follow: give at least one edited frame.")
    if model.backward is None and any(clip.two_way for clip in clips):
        raise DamvsrError(
            "Sampling between two references needs DAM-VSR's backward UNet: load it with the "
            "model" + (", or choose the accelerated preset." if preset.restores else ".")
        )


def _check_roles(controls: Sequence[Control], preset: Preset) -> None:
    roles = {control.controlnet.role for control in controls}
    if preset.restores and "rgb" not in roles:
        raise DamvsrError(
            f"The {preset.name} preset needs an rgb ControlNet"
            + (": a depth one goes with the edit preset." if roles else " to follow the video.")
        )
    acting = {control.controlnet.role for control in controls if control.strength}
    if not preset.restores and acting == {"rgb"}:
        raise DamvsrError(
            "An rgb ControlNet alone would undo the edit: add a depth ControlNet, "
            "or choose a preset that restores."
        )
