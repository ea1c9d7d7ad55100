"""The gradients of a table's rows, and clipping that counts them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch

from tensorkeep._bags import Bags, Keys, ids_of
from tensorkeep.torch._arrays import Floats

Part = tuple[Keys, torch.Tensor]


class RowGradient(torch.Tensor):
    """The `.grad` of an embedding's handle: an empty tensor that carries the rows' gradients.

    So they last just as long as a parameter's would, whichever `zero_grad` the script calls.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    table: str
    parts: list[Part]

    @classmethod
    def of(cls, handle: torch.Tensor, table: str) -> RowGradient:
        if not isinstance(handle.grad, RowGradient):
            gradient = torch.zeros_like(handle).as_subclass(cls)
            gradient.table, gradient.parts = table, []
            handle.grad = gradient
            return gradient
        return handle.grad

    def zero_(self) -> Self:
        self.parts = []
        return self


class _Rows(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, handle: torch.Tensor, table: str, keys: Keys, rows: Floats
    ) -> torch.Tensor:
        ctx.lookup = handle, table, keys
        return torch.from_numpy(rows).to(handle.device, handle.dtype)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, ...]:
        handle, table, keys = ctx.lookup
        values = gradients[0].detach().to("cpu", torch.float32, copy=True).contiguous()
        if isinstance(keys, Bags):
            # An empty bag's gradient reaches no row. It may be a NaN, as that of a length is at 0.
            values.numpy()[keys.sizes() == 0] = 0
        RowGradient.of(handle, table).parts.append((keys, values))
        return None, None, None, None


def track_rows(handle: torch.Tensor, table: str, keys: Keys, rows: Floats) -> torch.Tensor:
    """The rows on the handle's device and in its dtype. Their gradients go to `handle.grad`."""
    tracked: torch.Tensor = _Rows.apply(handle, table, keys, rows)
    return tracked


def _row_for_each_id(keys: Keys, values: torch.Tensor) -> torch.Tensor:
    if not isinstance(keys, Bags):
        return values
    sizes = torch.from_numpy(keys.sizes())
    if keys.mode == "mean":
        values = values / sizes[:, None]
    return values.repeat_interleave(sizes, dim=0)


def _sum_duplicates(gradients: list[RowGradient]) -> torch.Tensor:
    """Leaves one table's gradients as a single part with distinct ids, and returns its values."""
    parts = [part for gradient in gradients for part in gradient.parts]
    ids, places = np.unique(
        np.concatenate([ids_of(keys) for keys, _ in parts]), return_inverse=True
    )
    values = torch.cat([_row_for_each_id(*part) for part in parts])
    sums = values.new_zeros(len(ids), values.shape[1])
    sums.index_add_(0, torch.from_numpy(places), values)
    for gradient in gradients:
        gradient.parts = []
    gradients[0].parts = [(ids, sums)]
    return sums


@torch.no_grad()
def clip_grad_norm_(
    parameters: torch.Tensor | Iterable[torch.Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> torch.Tensor:
    """As `torch.nn.utils.clip_grad_norm_`, which does not see the rows. Returns the norm before."""
    gradients: list[torch.Tensor] = []
    tables: dict[str, list[RowGradient]] = defaultdict(list)
    for parameter in [parameters] if isinstance(parameters, torch.Tensor) else parameters:
        if isinstance(parameter.grad, RowGradient):
            if parameter.grad.parts:
                tables[parameter.grad.table].append(parameter.grad)
        elif parameter.grad is not None:
            gradients.append(parameter.grad)
    gradients += [_sum_duplicates(table) for table in tables.values()]
    gradients = [gradient for gradient in gradients if gradient.numel() > 0]
    norm = torch.nn.utils.get_total_norm(gradients, norm_type, error_if_nonfinite)
    scale = (max_norm / (norm + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(scale.to(gradient.device))
    return norm
