"""The colour table that turns a frame into its edit, where that is a grade of the whole picture.

A table is (1, 3, KNOTS, KNOTS, KNOTS), indexed by blue, green and red, and holds what is added.
"""

from functools import cache
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

KNOTS = 9
SAMPLES = 128
"""A side of the grid on which the two are compared."""
VISIBLE = 3 / 255
LEAST_HELPED, MOST_HARMED = 0.25, 0.1
"""A table must explain that share of the frame, and may spoil this much for each part it does."""
STIFFNESSES = (1e2, 1e2, 1e2, 1e-1, 1e-3, 1e-5, 1e-5)
"""It starts linear, so that a painted object is an outlier before the table can bend to it."""


def colour_table(frame: Tensor, edit: Tensor) -> Tensor | None:
    """Both are (1, 3, H, W). None if the edit is local, or depends on more than colour."""
    colours, edited = (_samples(x) for x in (frame, edit))
    wanted = edited - colours
    size = wanted.norm(dim=1)
    if (size > VISIBLE).float().mean() < LEAST_HELPED:
        return None
    knots, shares = _corners(colours)
    miss = (wanted - wanted.median(0).values).norm(dim=1)
    for stiffness in STIFFNESSES:
        weights = (1 + (miss / (3 * miss.median() + VISIBLE)).square()).pow(-2)
        table = _fitted(knots, shares, wanted, weights / len(weights), stiffness)
        miss = (wanted - (table[knots] * shares[..., None]).sum(1)).norm(dim=1)
    helped = ((size > VISIBLE) & (miss < size / 2)).float().mean()
    harmed = ((miss > VISIBLE) & (size < miss / 2)).float().mean()
    if helped < LEAST_HELPED or harmed > MOST_HARMED * helped:
        return None
    return table.T.reshape(1, 3, KNOTS, KNOTS, KNOTS).float().to(frame.device)


def recoloured(frame: Tensor, table: Tensor | None) -> Tensor:
    if table is None:
        return frame
    places = (2 * frame - 1).permute(0, 2, 3, 1)[None]
    added = F.grid_sample(table, places, padding_mode="border", align_corners=True)
    return (frame + added[:, :, 0]).clamp(0, 1)


def _samples(image: Tensor) -> Tensor:
    """Means of areas, so that noise, compression and sharpness do not count."""
    size = [min(side, SAMPLES) for side in image.shape[-2:]]
    return F.interpolate(image, size, mode="area")[0].flatten(1).T.cpu().double().nan_to_num()


def _corners(colours: Tensor) -> tuple[Tensor, Tensor]:
    """The eight knots around each colour, and their trilinear shares."""
    places = colours.clamp(0, 1)[:, None] * (KNOTS - 1)
    corners = places.floor().clamp(max=KNOTS - 2) + torch.tensor(list(product((0, 1), repeat=3)))
    knots = (corners * KNOTS ** torch.arange(3)).sum(2).long()
    return knots, (1 - (places - corners).abs()).prod(2)


def _fitted(
    knots: Tensor, shares: Tensor, wanted: Tensor, weights: Tensor, stiffness: float
) -> Tensor:
    """Weighted least squares. Colours that the frame lacks continue those that it has."""
    count, weighted = KNOTS**3, shares * weights[:, None]
    pairs = (knots[:, :, None] * count + knots[:, None]).flatten()
    normal = pairs.bincount((weighted[:, :, None] * shares[:, None]).flatten(), count**2)
    sums = wanted.new_zeros(count, 3)
    sums.index_add_(0, knots.flatten(), (weighted[..., None] * wanted[:, None]).flatten(0, 1))
    ridge = 1e-11 * torch.eye(count)
    return torch.linalg.solve(normal.view(count, count) + stiffness * _bending() + ridge, sums)


@cache
def _bending() -> Tensor:
    """The quadratic form of a table's second derivatives, which is zero for a colour matrix."""
    steps = [torch.eye(KNOTS, dtype=torch.float64).diff(n=order, dim=0) for order in range(3)]
    forms = [(step.T @ step).contiguous() for step in steps]
    orders = (each for each in product(range(3), repeat=3) if sum(each) == 2)
    return torch.stack([forms[a].kron(forms[b]).kron(forms[c]) for a, b, c in orders]).sum(0)
