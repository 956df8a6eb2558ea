"""The pictures that give a video its appearance, at its keyframes (eq. 2)."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Protocol

from torch import Tensor

from ...video_core.conversions import float_pixels, pixel_tensor
from ...video_core.frame_buffer import FrameBuffer
from ...video_core.ops.resize import check_shape, output_size, resize
from ...video_core.runtime.errors import DamvsrError, check_type
from ...video_core.runtime.host import Host
from .plan import STRIDE, Keyframes, checked_indices, listed
from .resemblance import unlike_their_frames


class Enhancer(Protocol):
    """Generates the reference of any keyframe that was not given one."""

    @property
    def cache_key(self) -> object:
        """What determines its pictures, apart from the frame."""

    def enhance(self, index: int, frame: Tensor, host: Host) -> Tensor:
        """From the RGB frame at that index, (3, H, W) on the CPU, to a picture of any size."""


@dataclass(frozen=True)
class References:
    keyframes: Keyframes
    given: Mapping[int, Tensor]
    """RGB or RGBA pictures (C, H, W) in 0-1, by frame."""
    enhancer: Enhancer | None = None
    enhances_given: bool = False
    """Whether the enhancer also gives its detail to layers and to source-sized pictures."""

    def in_shot(self, keyframes: list[int]) -> list[int]:
        """Those of a shot's keyframes that have a reference. An enhancer may be `anchors_only`."""
        if self.enhancer and not getattr(self.enhancer, "anchors_only", False):
            return keyframes
        referenced = {*self.given, *(self.keyframes.anchors if self.enhancer else ())}
        return [index for index in keyframes if index in referenced]

    def picture(self, index: int, frame: Tensor, host: Host) -> Tensor:
        """The reference for the source's `frame` at `index`: RGB in 0-1, of the result's size."""
        given, size, frame = self.given.get(index), self.keyframes.size, frame[:3]
        if given is not None and not self._needs_enhancer(given):
            picture = _over(frame, given)
        else:
            assert self.enhancer
            if given is not None and self._is_small(given):
                frame = _over(frame, resize(given, frame.shape[2], frame.shape[1]).clamp(0, 1))
            picture = self.enhancer.enhance(index, frame, host)
            if given is not None and not self._is_small(given):
                picture = _over(picture, given)
        return resize(picture, *size).clamp(0, 1)

    def pictures(self, indices: Sequence[int], host: Host) -> Generator[Tensor]:
        """Those frames' references as (H, W, 3), to look at or repaint."""
        checked_indices(indices, self.keyframes.video)
        with closing(FrameBuffer(self.keyframes.video)) as frames:
            for index in indices:
                yield self.picture(index, frames.at(index), host).cpu().permute(1, 2, 0)

    def cache_key_of(self, index: int) -> object:
        """With the source's frame, it determines that picture."""
        given, generated = self.given.get(index), self.enhancer and self.enhancer.cache_key
        if given is None:
            return generated
        return (given, generated) if self._needs_enhancer(given) else given

    def _needs_enhancer(self, given: Tensor) -> bool:
        return self.enhances_given and (len(given) == 4 or self._is_small(given))

    def _is_small(self, given: Tensor) -> bool:
        return given.shape[1] <= output_size(self.keyframes.video, 1)[1] < self.keyframes.size[1]

    @property
    def cache_key(self) -> tuple[object, ...]:
        plan, given = self.keyframes, tuple(sorted(self.given.items()))
        generated = self.enhancer and self.enhancer.cache_key
        key = plan.video.cache_key, plan.size, tuple(sorted(plan.anchors)), given, generated
        spacing = [plan.spacing] * (plan.spacing != STRIDE)
        return *key, *spacing, *["enhanced"] * any(map(self._needs_enhancer, self.given.values()))


def _over(frame: Tensor, picture: Tensor) -> Tensor:
    """The frame shows through a layer's transparent parts."""
    if len(picture) == 3:
        return picture
    return resize(frame, picture.shape[2], picture.shape[1]).lerp(picture[:3], picture[3:])


def make_references(
    keyframes: Keyframes,
    pictures: Mapping[int, Tensor] | None = None,
    upscaler: Enhancer | None = None,
    host: Host | None = None,
) -> References:
    """`pictures` are (H, W, C) pixels, by frame; `upscaler` generates the other keyframes.

    If a picture is for a frame that is no keyframe, the plan is anchored on the pictures. The
    host is told of that, and of pictures that do not look like their frames.
    """
    check_type("Keyframes", keyframes, Keyframes, "plan_keyframes")
    if upscaler is not None and not hasattr(upscaler, "enhance"):
        raise DamvsrError("The upscaler must come from upscaler_from or load_upscaler.")
    pictures = {} if pictures is None else pictures
    if not isinstance(pictures, Mapping):
        raise DamvsrError("Pictures must be given by frame number, as in {0: picture}.")
    indices = checked_indices([*pictures, *keyframes.anchors], keyframes.video)
    if strays := sorted(set(pictures) - set(keyframes.indices)):
        keyframes = replace(keyframes, anchors=indices)
        if host:
            host.notify(
                f"Frame {strays[0]} was not a keyframe, so the keyframes have moved to "
                f"{listed(keyframes.indices)}."
            )
    given = {index: _checked(picture, index, keyframes) for index, picture in pictures.items()}
    if host and (unlike := unlike_their_frames(given, keyframes.video, host)):
        host.notify(
            f"The picture for frame {listed(unlike)} does not resemble that frame, and will be "
            "smeared across the video: check that it was made from this video and this frame."
        )
    return References(keyframes, given, upscaler, enhances_given=upscaler is not None)


def report_bare_shots(references: References, host: Host) -> None:
    shots = references.keyframes.by_shot
    if bare := [f"{shot[0]} to {shot[-1]}" for shot in shots if not references.in_shot(shot)]:
        host.notify(
            f"Frames {listed(bare)} stay as they are: each shot needs an edited frame of its own."
        )


def _checked(picture: Tensor, index: int, keyframes: Keyframes) -> Tensor:
    picture = pixel_tensor(picture, "A reference")
    if picture.ndim != 3 or picture.shape[-1] not in (1, 3, 4) or not picture.numel():
        raise DamvsrError(
            "A reference must have the shape (height, width, 1, 3 or 4 channels), "
            f"not {tuple(picture.shape)}."
        )
    height, width, _ = picture.shape
    check_shape(width, height, keyframes.video, f"The reference for frame {index}")
    return float_pixels(picture).permute(2, 0, 1).expand(max(picture.shape[-1], 3), -1, -1)
