"""Muon (Jordan et al., 2024): momentum, with every singular value of a layer's step near 1."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ...video_core.runtime.precision import dtype_for


class Muon(torch.optim.Optimizer):
    """PyTorch's own takes matrices only, not kernels or biases."""

    MOMENTUM = 0.95

    def __init__(self, parameters: Iterable[Any], lr: float, weight_decay: float = 0) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if (gradient := parameter.grad) is not None:
                    mean = self.state[parameter].setdefault("mean", torch.zeros_like(gradient))
                    ahead = gradient.lerp(mean.lerp_(gradient, 1 - self.MOMENTUM), self.MOMENTUM)
                    rows = ahead.movedim(1, -1) if ahead.ndim > 1 else ahead  # as they are stored
                    direction = _orthogonalised(rows.reshape(len(rows), -1)).to(rows.dtype)
                    rows.copy_(direction.reshape(rows.shape))
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.sub_(ahead, alpha=group["lr"])


def _orthogonalised(matrix: Tensor) -> Tensor:
    """By five Newton-Schulz steps, with the authors' coefficients."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    x = (matrix / (matrix.norm() + 1e-12)).to(dtype_for("auto", matrix.device, torch.bfloat16))
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
