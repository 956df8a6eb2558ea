"""The method's settings. This imports no PyTorch, so the command line's help can list them."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from ..video_core.runtime.errors import DamvsrError, check_choice

Role = Literal["rgb", "depth"]
ROLES: tuple[Role, ...] = get_args(Role)

ColourFix = Literal["wavelet", "adain", "none"]
COLOUR_FIXES: tuple[ColourFix, ...] = get_args(ColourFix)

Precision = Literal["auto", "fp16", "bf16", "fp32"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

TileLayout = Literal["cheapest", "official"]
TILE_LAYOUTS: tuple[TileLayout, ...] = get_args(TileLayout)

MOST_STEPS = 200
MOST_GUIDANCE = 10
MOST_CONTROL = 10


@dataclass(frozen=True)
class Sampling:
    """The defaults are the release's, for real-world video."""

    KEY = (
        "Sampling steps strength textbook_start reinjects guidance weighted bidirectional "
        "backward_control"
    )
    steps: int = 30
    strength: float = 0.6
    """Denoise: the source stands in for the steps that this leaves out."""
    textbook_start: bool = False
    """z0 + sigma n, or pure noise at full strength, in place of the release's start."""
    reinjects: bool = True
    """Steps in the first half of the schedule are taken twice, with noise put back between."""
    guidance: float = 2.0
    weighted: bool = False
    """Guidance grows with the distance from a pass's reference, and the pass's share falls."""
    bidirectional: bool = True
    backward_control: float = 0.3
    """The ControlNets' scale in the backward pass."""

    def __post_init__(self) -> None:
        for name in ("strength", "guidance", "backward_control"):  # 1 and 1.0 must hash alike
            object.__setattr__(self, name, float(getattr(self, name)))
        if not 2 <= self.steps <= MOST_STEPS:
            raise DamvsrError(f"There must be 2 to {MOST_STEPS} steps, not {self.steps}.")
        if not 0 < self.strength <= 1:
            raise DamvsrError(f"The strength must be above 0 and at most 1, not {self.strength:g}.")
        if not 1 <= self.guidance <= MOST_GUIDANCE:
            raise DamvsrError(f"The guidance must be 1 to {MOST_GUIDANCE}, not {self.guidance:g}.")

    @property
    def first_step(self) -> int:
        return self.steps - max(int(self.strength * self.steps + 1e-6), 1)

    def repeats(self, step: int) -> int:
        return int(self.reinjects and step < self.steps // 2)

    def passes(self, references: int) -> int:
        """Through the UNet, for each prediction of a clip with so many references."""
        return references * (1 + (self.guidance != 1))

    @property
    def predictions(self) -> int:
        return sum(1 + self.repeats(step) for step in range(self.first_step, self.steps))


@dataclass(frozen=True)
class Finish:
    KEY = "Finish decoder_lora colour_fix sharpen"
    decoder_lora: bool = False
    colour_fix: ColourFix = "wavelet"
    sharpen: bool = False

    def __post_init__(self) -> None:
        check_choice("The colour fix", self.colour_fix, COLOUR_FIXES)


@dataclass(frozen=True)
class Preset:
    name: str
    sampling: Sampling
    finish: Finish
    role: Role = "rgb"
    """The kind of ControlNet that guides it."""
    needs_no_upscaler: bool = False
    """A faithful upscale of the source will do for its references."""

    @property
    def restores(self) -> bool:
        """Restoring needs a reference at every keyframe; editing makes those that it lacks."""
        return self.role == "rgb"

    def changed(self, **settings: Any) -> "Preset":
        """With those fields of its sampling or its finish that are not None."""
        given = {key: value for key, value in settings.items() if value is not None}
        finish = {key: given.pop(key) for key in vars(self.finish) if key in given}
        return replace(
            self, sampling=replace(self.sampling, **given), finish=replace(self.finish, **finish)
        )


_UNGUIDED = Sampling(guidance=1, backward_control=1)
_FROM_NOISE = Sampling(
    strength=1, textbook_start=True, reinjects=False, weighted=True, backward_control=1
)
PRESETS = {
    preset.name: preset
    for preset in (
        Preset("real-world", Sampling(), Finish(sharpen=True)),
        Preset("synthetic", _UNGUIDED, Finish(decoder_lora=True), needs_no_upscaler=True),
        Preset("accelerated", replace(_UNGUIDED, bidirectional=False), Finish()),
        Preset("edit", _FROM_NOISE, Finish(colour_fix="none"), "depth"),
    )
}


def preset_named(preset: str | Preset) -> Preset:
    if isinstance(preset, Preset):
        return preset
    check_choice("The preset", preset, PRESETS)
    return PRESETS[preset]
