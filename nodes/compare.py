"""Compare Videos."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import folder_paths
from comfy_api.latest import Input, io

from ..video_core.metrics.protocols import OF_WORST_FRAME
from ..video_core.metrics.scoring import Scores, evaluate
from ..video_core.ops.compare import compare, temporal_profile
from ..video_core.ops.crop import cropped
from ..video_core.ops.resize import output_size, resized
from ..video_core.read.pairing import aligned
from ..video_core.runtime.choices import LAYOUTS, Layout
from ..video_core.video import Video
from ..video_core.write.preview import write_preview
from . import inputs
from .bridge.deferred import VideoSocket
from .bridge.held import holding, is_short, most_held
from .bridge.host import HOST
from .bridge.paths import for_view, temporary
from .bridge.report import report, reported
from .bridge.sockets import from_socket

SCORINGS = "off", "second against first", "each alone", "second made from first", "quick"
OFF, AGAINST_FIRST, EACH_ALONE, FROM_FIRST, QUICK = SCORINGS
MEANINGS = {
    "psnr": "Closeness to the first, in dB. Higher is better.",
    "ssim": "Likeness of structure, up to 1. Higher is better.",
    **dict.fromkeys(("lpips", "lpips-vgg", "dists"), "Perceived difference. Lower is better."),
    "flicker": "How much the error changes from frame to frame. Lower is better.",
    "ewarp": "Change along the motion. Lower is steadier, but blur lowers it too.",
    "ewarp-truth": "The first's own, to read E_warp against.",
    "stray": "How far the worst patch is from the first, in 8-bit levels. Look at that frame.",
    "pulse": "The largest jump in sharpness between frames, in percent. Lower is steadier.",
    "acutance": "Edge strength, as a multiple of a bicubic upscale's. Higher is crisper.",
    "speckle": "Fine noise or mesh in flat areas, in 8-bit levels. Lower is cleaner.",
    **dict.fromkeys(("musiq", "clip-iqa", "dover"), "Predicted quality. Higher is better."),
    "brisque": "Predicted distortion. Lower is better.",
}
VIEWER_CRF = 12
LONGEST_VIEWED_SIDE = 4096


class Compare(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inputs.Schema(
            node_id="DAMVSRCompare",
            display_name="Compare Videos (damvsr)",
            description="Plays two videos under a wipe, with their scores.",
            search_aliases=["before and after", "wipe", "side by side", "flicker", "psnr"],
            inputs=[
                io.Video.Input("first", tooltip="Shown on the left."),
                io.Video.Input(
                    "second", tooltip="Shown on the right. Its timing and audio are kept."
                ),
                io.Combo.Input(
                    "layout",
                    list(LAYOUTS),
                    default="wipe",
                    tooltip="Of the output video: one divided picture, or both whole.",
                ),
                io.Float.Input(
                    "position",
                    default=0.5,
                    min=0,
                    max=1,
                    step=0.01,
                    tooltip="Where the output's wipe divides the width. The viewer's is dragged.",
                ),
                io.Float.Input(
                    "row",
                    default=0.5,
                    min=0,
                    max=1,
                    step=0.01,
                    advanced=True,
                    tooltip="How far down the profile's row lies.",
                ),
                io.Combo.Input(
                    "scores",
                    list(SCORINGS),
                    default=OFF,
                    optional=True,
                    tooltip="The first is the second's truth or its source, or each is alone. "
                    "quick looks for damage in the frames shown.",
                ),
            ],
            outputs=[
                io.Video.Output(),
                io.Image.Output(
                    display_name="profile",
                    tooltip="One row of each video over time, downwards. Flicker shows as streaks.",
                ),
                io.String.Output(display_name="scores", tooltip="One metric to a line."),
            ],
            is_output_node=True,
        )

    @classmethod
    @reported
    def execute(
        cls,
        first: Input.Video,
        second: Input.Video,
        layout: Layout,
        position: float,
        row: float,
        scores: str = OFF,
    ) -> io.NodeOutput:
        pair = from_socket(first), from_socket(second)
        left, right = aligned(pair, HOST)
        both = compare(*_viewable(left, right), "side-by-side")
        # Saving a long video computes its frames again, so only its opening is shown.
        length = len(both) if is_short(right) else min(len(both), both.segment_length)
        length = min(length, max(most_held(both), 1))  # it is read several times
        shown = holding(replace(both.between(0, length), tracks=None))
        if length < len(both):
            report().summary.append(f"Showing the first {length} of {len(both):,} frames")
        viewer, profile = _for_viewer(shown, pair), temporal_profile(shown, row, HOST)
        scored = _scores(*pair, shown, scores)
        text = "\n\n".join(f"{title}\n{each}".strip() for title, each in scored.items())
        rows = [row for title, each in scored.items() for row in _explained(title, each)]
        together = VideoSocket(compare(left, right, layout, position))
        ui = {"text": [text], "comparison": [viewer], "scores": rows}
        return io.NodeOutput(together, profile[None], text, ui=ui)


def _viewable(*pair: Video) -> tuple[Video, Video]:
    """Of frames too large for a browser's decoder, the middle, so that 100% stays true."""
    size = max((output_size(video, 1) for video in pair), key=lambda size: size[1])
    if max(size) > LONGEST_VIEWED_SIDE:
        spans = [range(max(x - LONGEST_VIEWED_SIDE, 0) // 2, x)[:LONGEST_VIEWED_SIDE] for x in size]
        report().summary.append("Showing the middle {}x{}".format(*map(len, spans)))
        pair = tuple(cropped(resized(video, *size), *spans) for video in pair)
    return pair[0], pair[1]


def _for_viewer(both: Video, pair: Sequence[Video]) -> dict[str, Any]:
    """One file holds both, so they cannot drift apart as they play."""
    write_preview(both, path := temporary(f"{uuid4().hex}.mp4"), VIEWER_CRF, HOST)
    return for_view(path) | {
        "times": [float(both.timeline.time(index)) for index in range(len(both) + 1)],
        "sizes": [f"{video.width}x{video.height}" for video in pair],
    }


def _scores(first: Video, second: Video, shown: Video, scoring: str) -> dict[str, Scores]:
    """By the title that each goes under."""

    def score(*videos: Video, **options: Any) -> Scores:
        folder = Path(folder_paths.models_dir, "metrics")
        scores = evaluate(*videos, **options, weights=folder, host=HOST)
        skipped = {
            name: f"its weights are not in '{folder}'" if "damvsr download" in why else why
            for name, why in scores.skipped.items()
        }
        return replace(scores, skipped=skipped)

    if scoring == EACH_ALONE:
        return {"First": score(first), "Second": score(second)}
    if scoring == FROM_FIRST:
        source, result = aligned((first, second), HOST)
        return {"": score(result, source=source)}
    if scoring == QUICK:
        half, rows = shown.width // 2, range(shown.height)
        source, result = (cropped(shown, range(x, x + half), rows) for x in (0, half))
        return {"": score(result, source=source, metrics=OF_WORST_FRAME)}
    return {"": score(second, first)} if scoring == AGAINST_FIRST else {}


def _explained(title: str, scores: Scores) -> list[list[str]]:
    lines = zip(scores.values, str(scores).splitlines(), strict=False)
    rows = [[f"{title} {line}".strip(), MEANINGS.get(name, "")] for name, line in lines]
    return rows + [["", excuse] for excuse in scores.excuses()]
