"""Averaging each frame with its neighbours along the motion, as far as a gate lets them count.

The average is a convex mix of the frames' own values, so it cannot grow, and a frame's share of it
falls geometrically with distance.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from ...video_core.ops.flow import LucasKanade, flows_along
from ...video_core.ops.warp import stretch, warp

Compare = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From the mean so far, a frame's own values and its flow to the frame before: the warped mean less
those values, and the share (N, 1, H, W) of the mean's weight that is kept."""


def towards_average(
    frames: Sequence[Tensor],
    values: Sequence[Tensor],
    wanted: range,
    compare: Compare,
    on_step: Callable[[], None] = lambda: None,
) -> Iterator[Tensor]:
    """How the average differs from each wanted frame's values, which may be finer than the frame.

    `on_step` is called for each flow, and for each step back.
    """
    earlier = []
    for flow in flows_along(frames, LucasKanade()):
        earlier.append(flow)
        on_step()
    # The way there is the way back, seen from the other end: half the cost of estimating it.
    later = (-warp(flow, -flow, repeat_border=True) for flow in reversed(earlier))
    nothing = torch.zeros_like(values[0]), torch.zeros_like(frames[0][:, :1])
    futures = []
    for step in _running(values[wanted.start :][::-1], later, compare, nothing):
        futures.append(step)
        on_step()
    pasts = _running(values[: wanted.stop], earlier, compare, nothing)
    for past, before in islice(pasts, wanted.start, None):
        future, after = futures.pop()
        total = before + after + 1
        shift = past * _share(before / total, past)
        yield shift.addcmul_(future, _share(after / total, past))


def _running(
    values: Sequence[Tensor],
    flows: Iterable[Tensor],
    compare: Compare,
    first: tuple[Tensor, Tensor],
) -> Iterator[tuple[Tensor, Tensor]]:
    """At each frame, the weighted mean of those before it less its own values, and their weight.

    The frame's own weight is 1.
    """
    mean, weight = values[0], first[1] + 1
    yield first
    for own, flow in zip(values[1:], flows, strict=False):
        difference, share = compare(mean, own, flow)
        kept = share * warp(weight, flow)
        weight = kept + 1
        mean = torch.addcmul(own, difference, _share(kept / weight, own))
        yield difference, kept


def _share(share: Tensor, like: Tensor) -> Tensor:
    return stretch(share, like.shape[-2:]).to(like.dtype)
