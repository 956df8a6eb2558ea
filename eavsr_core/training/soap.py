"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient covariances.

A compact network's kernels are so small that the extra algebra costs little beside the backward
pass, and it converges in far fewer steps.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Soap(torch.optim.Optimizer):
    MOMENTUM = 0.95
    AVERAGING = 0.99
    REFRESH_EVERY = 20

    def __init__(self, parameters: Iterable[Any], lr: float, weight_decay: float = 0) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    gradient = parameter.grad.reshape(len(parameter), -1)
                    direction = self._direction(gradient, self.state[parameter])
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.sub_(direction.view(parameter.shape), alpha=group["lr"])

    def _direction(self, gradient: Tensor, state: dict[str, Any]) -> Tensor:
        if not state:
            state["step"] = 0
            state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
            for side, size in zip(("rows", "columns"), gradient.shape, strict=True):
                state[side] = gradient.new_zeros(size, size)
        for side, matrix in (("rows", gradient), ("columns", gradient.T)):
            state[side].addmm_(matrix, matrix.T, beta=self.AVERAGING, alpha=1 - self.AVERAGING)
            if state["step"] % self.REFRESH_EVERY == 0:
                # Sorted by eigenvalue, so the second moments stay with their directions.
                basis = torch.linalg.eigh(state[side].cpu().double()).eigenvectors
                state[f"{side}_basis"] = basis.to(gradient.dtype).to(gradient.device)
        state["step"] += 1
        left, right = state["rows_basis"], state["columns_basis"]
        state["mean"].lerp_(gradient, 1 - self.MOMENTUM)
        state["square"].lerp_((left.T @ gradient @ right).square(), 1 - self.AVERAGING)
        mean = left.T @ state["mean"] @ right / (1 - self.MOMENTUM ** state["step"])
        spread = (state["square"] / (1 - self.AVERAGING ** state["step"])).sqrt_().add_(1e-12)
        return left @ (mean / spread).clamp_(-2, 2) @ right.T
