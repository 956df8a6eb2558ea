"""Motion control: a ControlNet and the video that it follows."""

from dataclasses import dataclass, replace

from torch import Tensor
from torch.nn import functional as F

from ...video_core.ops.resize import check_shape
from ...video_core.runtime.errors import DamvsrError, check_type
from ...video_core.runtime.host import Host
from ...video_core.video import Video, check_video
from ..loading.models import ControlNet, Svd
from ..presets import MOST_CONTROL, Sampling
from .depth import normalised_depth

_SHAPE_OF_RESIDUALS = ("block_out_channels", "layers_per_block", "cross_attention_dim")


@dataclass(frozen=True)
class Control:
    controlnet: ControlNet
    guide: Video
    strength: float = 1
    backward_strength: float = 1
    """In the backward pass it multiplies `strength`, and the preset's own scale."""
    invert: bool = False
    """For a depth video in which near is black."""
    distances: bool = False
    """For depth that is raw distance from the camera, rather than a picture of nearness."""

    def __post_init__(self) -> None:
        check_type("A ControlNet", self.controlnet, ControlNet, "load_controlnet")
        check_video(self.guide)
        for strength in (self.strength, self.backward_strength):
            if not 0 <= strength <= MOST_CONTROL:
                raise DamvsrError(
                    f"A ControlNet's strength must be 0 to {MOST_CONTROL}, not {strength:g}."
                )

    def scales(self, sampling: Sampling) -> tuple[float, float]:
        forward = float(self.strength)
        return forward, forward * self.backward_strength * sampling.backward_control

    def shown(self, cuts: tuple[int, ...], host: Host) -> Video:
        """The guide as the ControlNet sees it, in a video with those cuts."""
        if self.controlnet.role == "rgb":
            return self.guide
        return normalised_depth(replace(self.guide, cuts=cuts), self.invert, self.distances, host)

    def check_fits(self, model: Svd, source: Video) -> None:
        what = "The depth video" if self.controlnet.role == "depth" else "The ControlNet's video"
        if len(self.guide) != len(source):
            raise DamvsrError(
                f"{what} has {len(self.guide)} frames and the source has {len(source)}: "
                "they must match frame for frame."
            )
        check_shape(self.guide.width, self.guide.height, source, what)
        for key in _SHAPE_OF_RESIDUALS:
            if (ours := self.controlnet.checkpoint.config[key]) != model.unet.config[key]:
                raise DamvsrError(
                    f"The ControlNet's {key} is {ours} and the UNet's is {model.unet.config[key]}: "
                    "load the ControlNet that was trained for this model."
                )


def as_hint(frame: Tensor, size: tuple[int, int]) -> Tensor:
    """RGB at that width and height, upscaled as in the ControlNet's training."""
    downscales = frame.shape[-1] > size[0] or frame.shape[-2] > size[1]
    return F.interpolate(
        frame[None, :3],
        size[::-1],
        mode="bilinear",
        align_corners=not downscales,
        antialias=downscales,
    )[0]
