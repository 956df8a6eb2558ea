"""Decoding the clips, finishing their frames and joining them into a video."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import zip_longest

from torch import Tensor

from ...video_core.ops import colour_fix
from ...video_core.ops.channels import as_grey_as, with_alpha_of
from ...video_core.ops.resize import resize
from ...video_core.runtime.errors import DamvsrError, check_type
from ...video_core.video import Frames, Video
from ..control.control import as_hint
from ..presets import Finish
from . import drift
from .clips import Clip
from .scheduler import LatentClips

_FIXES = {"wavelet": colour_fix.wavelet, "adain": colour_fix.adain}


def concatenate(clips: LatentClips, finish: Finish | None = None) -> Video:
    """With the source's timing and audio. `finish` is the preset's unless it is given."""
    check_type("Clips", clips, LatentClips, "sample")
    finish = finish or clips.preset.finish
    if finish.decoder_lora and clips.model.lora is None:
        raise DamvsrError(
            "This decoding needs DAM-VSR's decoder LoRA: load it with the model, or turn it off."
        )
    width, height = clips.references.keyframes.size
    lora = finish.decoder_lora and clips.model.digests["lora"]
    return replace(
        clips.source,
        width=width,
        height=height,
        pixel_aspect=Fraction(1),
        read=_Joiner(clips, finish).frames,
        cache_key=("damvsr", clips.keys.job, finish, lora),
        shared_work=clips.sample_all,
        cleanups=(clips.release,),
    ).using(*clips.buffers)


@dataclass(frozen=True)
class _Joiner:
    clips: LatentClips
    finish: Finish

    def frames(self, start: int) -> Frames:
        with self.clips.working():
            for index, frame in enumerate(self._shots(start), start):
                if index == len(self.clips.source) - 1:  # a reader that counts never asks again
                    self.clips.release()
                yield frame

    def _shots(self, start: int) -> Iterator[Tensor]:
        source = self.clips.source
        for shot, clips in zip(source.shots, self.clips.plan.by_shot, strict=True):
            if clips:
                yield from self._joined(clips, start)
            else:
                for index in range(max(shot.start, start), shot.stop):
                    frame = self.clips.buffers[source].at(index)
                    yield resize(frame, *self.clips.references.keyframes.size).clamp(0, 1)

    def _joined(self, clips: list[Clip], start: int) -> Iterator[Tensor]:
        """Two-way clips agree on the frame that they share. Others' two versions are averaged."""
        held = None
        for clip, following in zip_longest(clips, clips[1:]):
            if clip.frames.stop <= start:
                continue
            frames = self._finished(clip)
            if held is not None:
                frames[0] = (held + frames[0]) / 2
            elif clip is not clips[0]:
                start = max(start, clip.frames.start + 1)
            held = frames.pop() if following and not (clip.two_way and following.two_way) else None
            yield from frames[max(start - clip.frames.start, 0) :]

    def _finished(self, clip: Clip) -> list[Tensor]:
        """In the order of time."""
        stored = self.clips.stored(clip)
        frames = self.clips.sampler.decode(stored["latents"], self.finish.decoder_lora)
        for index, original in enumerate(self.clips.frames_of(self.clips.source, clip)):
            frame = frames[index]
            if "correction" in stored:  # drift builds up along the clip
                frame = drift.corrected(
                    frame, stored["correction"] * index / max(len(frames) - 1, 1)
                )
            frames[index] = with_alpha_of(original, self._graded(frame, original))
            self.clips.host.pulse()
        return frames[:: clip.step]

    def _graded(self, frame: Tensor, original: Tensor) -> Tensor:
        frame = frame.to(self.clips.host.device)
        if fix := _FIXES.get(self.finish.colour_fix):
            upscaled = as_hint(original.to(frame.device), self.clips.references.keyframes.size)
            frame = as_grey_as(original, fix(frame, upscaled).clamp_(0, 1))
        if self.finish.sharpen:
            frame = colour_fix.unsharp(frame).clamp_(0, 1)
        return frame.cpu()
