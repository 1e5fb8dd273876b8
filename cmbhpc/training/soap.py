"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al. 2024, arXiv:2409.11321).

A surrogate must be right to a part in ten thousand, along directions whose curvatures differ by
as much. Adam's diagonal scaling crawls there.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

REFRESH_STEPS = 40
COVARIANCE_MEMORY = 0.99


class Soap(torch.optim.Optimizer):
    """AdamW for vectors, and for matrices until the first refresh of their bases.

    `agree` gives every rank the same eigenvectors, in place; rounding alone can turn them.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        *,
        lr: float,
        betas: tuple[float, float],
        weight_decay: float,
        agree: Callable[[Tensor], Tensor],
    ) -> None:
        # Tensors of one shape take their step together, which spares most of the calls.
        alike: dict[tuple[int, ...], list[Tensor]] = {}
        for parameter in parameters:
            alike.setdefault(parameter.shape if parameter.dim() == 2 else (), []).append(parameter)
        defaults = {"lr": lr, "betas": betas, "weight_decay": weight_decay}
        super().__init__([{"params": group} for group in alike.values()], defaults)
        self._agree = agree

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            if weights[0].dim() == 2:
                updates = self._update(torch.stack([w.grad for w in weights]), group).unbind()
            else:
                flat = self._update(torch.cat([w.grad.flatten() for w in weights]), group)
                parts = torch.split(flat, [w.numel() for w in weights])
                updates = tuple(part.view_as(w) for part, w in zip(parts, weights, strict=True))
            if group["weight_decay"]:
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, updates, alpha=-group["lr"])

    def _update(self, gradient: Tensor, group: dict[str, Any]) -> Tensor:
        state, matrices = self.state[group["params"][0]], gradient.dim() == 3
        if not state:
            state.update(_initial_state(gradient))
        step = int(state["step"].add_(1))
        beta1, beta2 = group["betas"]
        if matrices:
            blend = {"beta": COVARIANCE_MEMORY, "alpha": 1 - COVARIANCE_MEMORY}
            state["rows"].baddbmm_(gradient, gradient.mT, **blend)
            state["columns"].baddbmm_(gradient.mT, gradient, **blend)
            if step % REFRESH_STEPS == 0:
                self._refresh(state)
            gradient = state["left"].mT @ gradient @ state["right"]
        state["mean"].lerp_(gradient, 1 - beta1)
        state["square"].mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        update: Tensor = state["mean"] / state["square"].sqrt().add_(1e-12)
        update *= (1 - beta2**step) ** 0.5 / (1 - beta1**step)
        return state["left"] @ update @ state["right"].mT if matrices else update

    def _refresh(self, state: dict[str, Tensor]) -> None:
        """Move to the present eigenvectors, and carry both moments along."""
        if not (state["rows"].isfinite().all() and state["columns"].isfinite().all()):
            return  # training has diverged, which the loop reports
        left, right = (
            self._agree(torch.linalg.eigh(state[side].double())[1].to(state[side]).contiguous())
            for side in ("rows", "columns")
        )
        turn_left, turn_right = left.mT @ state["left"], state["right"].mT @ right
        state["mean"] = turn_left @ state["mean"] @ turn_right
        state["square"] = turn_left**2 @ state["square"] @ turn_right**2
        state["left"], state["right"] = left, right


def _initial_state(gradient: Tensor) -> dict[str, Tensor]:
    state = {"step": torch.zeros((), dtype=torch.float64)}
    state |= {"mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
    if gradient.dim() == 3:
        count, rows, columns = gradient.shape
        for covariance, basis, size in (("rows", "left", rows), ("columns", "right", columns)):
            state[covariance] = gradient.new_zeros(count, size, size)
            state[basis] = torch.eye(size).to(gradient).repeat(count, 1, 1)
    return state
