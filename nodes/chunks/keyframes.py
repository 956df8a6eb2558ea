"""Keyframe Start and Keyframe End."""

from dataclasses import dataclass

import torch
from comfy_api.latest import io
from torch import Tensor

from ...damvsr_core.keyframes.plan import Keyframes
from ...video_core.conversions import float_pixels
from ...video_core.models.chunks import Chunking, results_of
from ...video_core.ops.resize import check_shape, output_size, resize
from ...video_core.runtime.host import Host
from ...video_core.video import Video
from .. import wires
from ..inputs import CATEGORY
from .ends import Captured, End, graph_of
from .graph import check_downstream, refusal

ONE_FRAME = Chunking(1)
ALL, ANCHORS = "all", "anchors"


class KeyframeStart(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="DAMVSRKeyframeStart",
            display_name="DAM-VSR Keyframe Start",
            category=CATEGORY,
            description="Sends each keyframe through image nodes, when it is needed.",
            search_aliases=["keyframe loop", "for each keyframe", "supir", "chunk keyframes"],
            inputs=[
                wires.Keyframes.Input("keyframes", tooltip="The plan."),
                io.Combo.Input(
                    "which",
                    [ALL, ANCHORS],
                    optional=True,
                    tooltip="all to restore; anchors for an edit, which the other frames follow.",
                ),
            ],
            outputs=[
                io.Image.Output(display_name="image", tooltip="Wire it on to Keyframe End."),
                io.Int.Output(display_name="frame", tooltip="Its number, counting from 0."),
            ],
            hidden=[io.Hidden.dynprompt, io.Hidden.unique_id],
        )

    @classmethod
    def execute(cls, keyframes: Keyframes, which: str = ALL) -> io.NodeOutput:
        """Only for previews that hang off the body. Keyframe End feeds the body itself."""
        check_downstream(graph_of(cls.hidden.dynprompt), cls.hidden.unique_id)
        first = min(keyframes.anchors, default=0) if which == ANCHORS else 0
        return io.NodeOutput(torch.stack([*keyframes.pictures([first])]), first)


class KeyframeEnd(End):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return cls.schema_with(
            node_id="DAMVSRKeyframeEnd",
            display_name="DAM-VSR Keyframe End",
            description="Makes the nodes after Keyframe Start an upscaler for ISR Reference.",
            search_aliases=["keyframe loop end", "graph as upscaler", "supir"],
            outputs=[wires.Upscaler.Output(display_name="upscale_model")],
        )

    @classmethod
    def output(cls, captured: Captured) -> "BodyEnhancer":
        keyframes, which = captured.settings["keyframes"], captured.settings.get("which", ALL)
        if which == ANCHORS and not keyframes.anchors:
            body = captured.process.body
            raise refusal(body.graph, body.start, "has no anchors: list some in Keyframes")
        return BodyEnhancer(captured, keyframes.video, which == ANCHORS)


@dataclass(frozen=True)
class BodyEnhancer:
    captured: Captured
    video: Video
    anchors_only: bool

    @property
    def cache_key(self) -> object:
        return "body", self.captured.key, self.video.pixel_aspect, self.anchors_only

    def enhance(self, index: int, frame: Tensor, host: Host) -> Tensor:
        images = ONE_FRAME.batch([resize(frame, *output_size(self.video, 1)).clamp(0, 1)])
        with self.captured.blaming_the_end():
            (picture,) = results_of(self.captured.process, images, index)
        check_shape(picture.shape[2], picture.shape[1], self.video, f"Keyframe {index}")
        return float_pixels(picture[:3])
