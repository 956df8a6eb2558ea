"""DOVER (Wu et al., 2023), from the file that its authors' convert_to_onnx.py writes."""

import math
import random
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

FRAMES, SIDE, GRID = 32, 224, 7
FRAGMENT = SIDE // GRID
MEAN, SPREAD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class Dover:
    """It runs on the CPU, whatever the device."""

    def __init__(self, path: Path, device: torch.device) -> None:
        from onnxruntime import InferenceSession

        try:
            self.session = InferenceSession(path, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no other base
            raise ValueError("it is not an ONNX model") from error
        shapes = {each.name: each.shape for each in self.session.get_inputs()}
        if shapes.keys() != {"aes_view", "tech_view"} or len(self.session.get_outputs()) != 2:
            raise ValueError("it lacks DOVER's two views and two scores")
        clips = shapes["tech_view"][0]
        self.clips = clips if isinstance(clips, int) else 3

    def score(self, views: "Views") -> float:
        """From 0 to 100, by the authors' fusion of the two scores."""
        mean, spread = (torch.tensor(values).view(3, 1, 1, 1) for values in (MEAN, SPREAD))
        inputs = {
            name: ((view * 255 - mean) / spread).numpy()
            for name, view in (("aes_view", views.aesthetic), ("tech_view", views.technical))
        }
        aesthetic, technical = (float(each.mean()) for each in self.session.run(None, inputs))
        fused = (technical - 0.1107) / 0.07355 * 0.6104 + (aesthetic + 0.08285) / 0.03774 * 0.3896
        return 50 * (1 + math.tanh(fused / 2))


class Views:
    """Whole frames from all along the video, and short clips of fragments at their own size.

    They are filled in as the frames go by. DOVER samples at random; here the seed is fixed.
    """

    def __init__(self, length: int, clips: int) -> None:
        rng = random.Random(0)

        def starts(count: int, span: int) -> list[int]:
            part = length // count
            return [part * number + rng.randrange(max(part - span, 1)) for number in range(count)]

        self.whole = starts(FRAMES, 2)
        self.runs = [
            [(start + 2 * step) % length for step in range(FRAMES)]
            for start in starts(clips, 2 * FRAMES)
        ]
        self.places = torch.rand(clips, GRID, GRID, 2, generator=torch.Generator().manual_seed(0))
        self.aesthetic = torch.zeros(1, 3, FRAMES, SIDE, SIDE)
        self.technical = torch.zeros(clips, 3, FRAMES, SIDE, SIDE)

    def add(self, index: int, frame: Tensor) -> None:
        if slots := [slot for slot, wanted in enumerate(self.whole) if wanted == index]:
            resized = F.interpolate(frame[None], (SIDE, SIDE), mode="bilinear")
            self.aesthetic[:, :, slots] = resized[:, :, None]
        for clip, run, places in zip(self.technical, self.runs, self.places, strict=True):
            if slots := [slot for slot, wanted in enumerate(run) if wanted == index]:
                clip[:, slots] = _fragments(frame, places)[:, None]


def _fragments(frame: Tensor, places: Tensor) -> Tensor:
    """One patch from each cell of a grid, at `places`: shares of the room in the cell."""
    if (shortest := min(frame.shape[-2:])) < SIDE:
        size = [side * SIDE // shortest for side in frame.shape[-2:]]
        frame = F.interpolate(frame[None], size, mode="bilinear")[0]
    cell, steps = torch.tensor(frame.shape[-2:]) // GRID, torch.arange(GRID)
    corners = torch.cartesian_prod(steps, steps).view(GRID, GRID, 2) * cell
    corners += (places * (cell - FRAGMENT)).long()
    rows = [
        torch.cat([frame[:, y : y + FRAGMENT, x : x + FRAGMENT] for y, x in row], 2)
        for row in corners.tolist()
    ]
    return torch.cat(rows, 1)
