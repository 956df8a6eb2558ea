"""Finding a picture's surfaces in another, from a flow that is nearly right in most places.

Pictures are (1, C, H, W). Flows are solved on a grid of half that size, and in its pixels.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ...video_core.ops.blur import blur
from ...video_core.ops.flow import gradients, halve, solve
from ...video_core.ops.warp import pixel_grid, resize_flow, sides, warp
from .neighbourhoods import around, energy, spread

BORROWING_DISTANCES = (3, 9, 24)
BORROWING_COST = 0.06
"""How much better a neighbour's flow must fit to be taken. Costs run from 0 to 1."""
GLOBAL_MOTION_BONUS = 0.04
"""A flat wall fits any flow, and must not be dragged along by what passes it."""
POOR_FIT = 0.4
STILL_FIT, STILL_SHARE = 0.05, 0.9
"""A camera is still if that fits so well on this share of the texture that its motion fits."""
FLAT = 1e-4
"""A squared gradient or a variance below which a surface says little about its motion."""
PLANE_SAMPLES = 32
PLANE_TOLERANCES = (4, 2, 1, 1)


@dataclass(frozen=True)
class Match:
    origin: Tensor
    view: Tensor
    tolerance: Tensor
    """The squared difference that noise and aliasing explain."""

    def halved(self) -> "Match":
        return Match(halve(self.origin), halve(self.view), halve(self.tolerance))

    def moved(self, flows: Tensor) -> Tensor:
        return warp(self.origin.expand(len(flows), -1, -1, -1), flows, repeat_border=True)

    def error(self, flows: Tensor) -> Tensor:
        """Each pixel's squared difference, in tolerances, for a batch of flows of its own size."""
        return energy(self.view - self.moved(flows)) / self.tolerance

    def cost(self, flows: Tensor) -> Tensor:
        error = self.error(flows)
        return blur(blur(error / (1 + error)))


def repaired(match: Match, flow: Tensor, proven: Tensor, contrast: Tensor) -> tuple[Tensor, Tensor]:
    """Replace a flow that is torn or lost by a neighbour's or the global motion's, and return both.

    `proven` is where the flow has a good history. All are of the grid's size.
    """
    cost = match.cost(flow)
    textured = contrast / (contrast + FLAT)
    global_motion = _global_motion(flow, proven * (1 - 2 * cost).clamp(min=0) * textured)
    global_cost, still_cost = match.cost(torch.cat([global_motion, 0 * global_motion])).chunk(2)
    if _is_still(still_cost, global_cost, textured):
        global_motion, global_cost = 0 * global_motion, still_cost
    own = torch.cat([flow - global_motion, proven * (cost < POOR_FIT)], 1)
    lent, reliable = torch.cat([around(own, n) for n in BORROWING_DISTANCES]).split([2, 1], 1)
    costs = torch.cat([cost, match.cost(global_motion + lent) + BORROWING_COST + (1 - reliable)])
    cost, best = costs.min(0, keepdim=True)
    relative = torch.cat([own[:, :2], lent]).gather(0, best.expand(-1, 2, -1, -1))
    relative = relative * (blur(global_cost - cost) >= GLOBAL_MOTION_BONUS)
    median = torch.cat([relative, around(relative, 1)]).sort(0).values[2:3]
    return global_motion + median, global_motion


def _is_still(still_cost: Tensor, moving_cost: Tensor, textured: Tensor) -> bool:
    """Whether the camera is. Its estimated motion never quite is: shadows and passers pull it."""
    fits = [(textured * (cost < STILL_FIT)).sum() for cost in (still_cost, moving_cost)]
    return bool(fits[0] >= STILL_SHARE * fits[1] > 0)


def _global_motion(flow: Tensor, trust: Tensor) -> Tensor:
    """The smooth motion that most of the picture shares, continued behind everything else."""
    places = pixel_grid(flow) / max(flow.shape[-2:]) - 0.5
    basis = torch.cat([places, torch.ones_like(places[:1])])
    size = [min(side, PLANE_SAMPLES) for side in flow.shape[-2:]]
    samples = F.interpolate(torch.cat([basis[None], flow, trust], 1), size, mode="nearest-exact")
    inputs, targets, prior = samples.flatten(2).cpu().split([3, 2, 1], 1)
    # Slopes are damped, as a narrow strip of evidence says nothing about them.
    damping = torch.tensor([1e-3, 1e-3, 0]).diag()
    miss = targets - targets.median(2, keepdim=True).values
    for tolerance in PLANE_TOLERANCES:
        weight = (prior + 1e-6) * _robust_kernel(miss, tolerance**2)
        weighted = inputs * weight / weight.sum()
        fit = torch.linalg.solve(weighted @ inputs.mT + damping, weighted @ targets.mT).mT
        miss = targets - fit @ inputs
    plane = (fit.to(flow.device)[..., None, None] * basis).sum(2)
    return plane + spread(
        flow - plane, trust * _robust_kernel(flow - plane, 2), halvings=2, doubt=0.02
    )


def refined(match: Match, flow: Tensor, global_motion: Tensor) -> Tensor:
    """A step of Lucas-Kanade whose windows leave out what is hidden or moves otherwise."""
    full = resize_flow(flow, match.view.shape[-2:])
    moved = match.moved(full)
    difference = match.view - moved
    weight = inside(full) / (1 + blur(energy(difference)) / (2 * match.tolerance)).square()
    dx, dy = gradients((match.view + moved).mean(1, keepdim=True))
    dt = difference.mean(1, keepdim=True)
    products = torch.cat([dx * dx, dy * dy, dx * dy, dx * dt, dy * dt], 1)
    xx, yy, xy, xt, yt = halve(products * weight).chunk(5, 1)

    stride = sides(full) / sides(flow)
    relative = (flow - global_motion) * stride
    u, v = relative.chunk(2, 1)
    near = _pooled(
        torch.cat([xx, yy, xy, xt + xx * u + xy * v, yt + xy * u + yy * v], 1), relative, 1
    )
    solved = _solved(near, _solved(_pooled(near, relative, 2), relative, FLAT / 10), FLAT)
    return flow + (solved - relative).clamp(-1.5, 1.5) / stride


def _pooled(terms: Tensor, flow: Tensor, distance: int) -> Tensor:
    weight = _robust_kernel(around(flow, distance) - flow, distance)
    return (terms + (around(terms, distance) * weight).sum(0)) / (1 + weight.sum(0))


def _solved(terms: Tensor, prior: Tensor, damping: float) -> Tensor:
    xx, yy, xy, xt, yt = terms.chunk(5, 1)
    u, v = (damping * prior).chunk(2, 1)
    return solve(xx + damping, yy + damping, xy, xt + u, yt + v)


def _robust_kernel(difference: Tensor, squared_tolerance: float) -> Tensor:
    """1 for flows that are equal, falling fast beyond the tolerance."""
    return (1 + difference.square().sum(1, keepdim=True) / squared_tolerance).pow(-2)


def inside(flow: Tensor) -> Tensor:
    """1 where it points into the picture, and 0 from a pixel beyond its edge."""
    place = flow + pixel_grid(flow)
    return torch.minimum(place + 1.5, sides(flow) + 0.5 - place).amin(1, keepdim=True).clamp(0, 1)
