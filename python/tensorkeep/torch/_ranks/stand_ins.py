"""Makes the steps that a rank catches up on cheap: a layer repeats an output that it has given.

Only torch's own layers do. The script's may count calls, leave attributes, or select by value.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch._compile import _disable_dynamo
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

_MOST_OUTPUTS = 256
_PLAIN = torch.Tensor | int | float | str | None


class _Repeated(torch.autograd.Function):
    """A repeated output. Its sources get gradients of zeros, as the script may use those."""

    @staticmethod
    def forward(ctx: Any, output: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        ctx.sources = sources
        return output.detach().clone()

    @staticmethod
    def backward(ctx: Any, *_: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *(torch.zeros_like(source) for source in ctx.sources)


class StandIns:
    def __init__(self) -> None:
        self._modules: list[nn.Module] = []
        self._outputs: dict[tuple[Any, ...], Any] = {}
        self._replaced: list[tuple[nn.Module, object]] = []

    def add(self, models: Iterable[nn.Module]) -> None:
        layers = (m for model in models for m in model.modules() if _is_stock(m))
        self._modules = list(dict.fromkeys([*self._modules, *layers]))

    def use(self, wanted: bool) -> None:
        if wanted and not self._replaced:
            for module in self._modules:
                self._replaced.append((module, vars(module).get("forward")))
                vars(module)["forward"] = functools.partial(self._call, module, module.forward)
        while not wanted and self._replaced:
            module, own = self._replaced.pop()
            del vars(module)["forward"]
            if own is not None:
                vars(module)["forward"] = own

    @_disable_dynamo
    def _call(
        self, module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        inputs, structure = tree_flatten((args, kwargs))
        if not all(isinstance(x, _PLAIN) and not getattr(x, "is_nested", False) for x in inputs):
            return forward(*args, **kwargs)
        kinds = [(x.shape, x.dtype) if isinstance(x, torch.Tensor) else x for x in inputs]
        key = (id(module), module.training, torch.is_grad_enabled(), str(structure), *kinds)
        if key not in self._outputs:
            output = forward(*args, **kwargs)
            if all(map(_is_activation, tree_leaves(output))):
                if len(self._outputs) >= _MOST_OUTPUTS:
                    self._outputs.clear()
                self._outputs[key] = tree_map_only(torch.Tensor, _recorded, output)
            return output
        tensors = [*module.parameters(), *(x for x in inputs if isinstance(x, torch.Tensor))]
        sources = [tensor for tensor in tensors if tensor.requires_grad]
        return tree_map_only(
            torch.Tensor,
            lambda x: _Repeated.apply(x.detach(), *sources) if x.requires_grad else x.clone(),
            self._outputs[key],
        )


def _is_stock(module: nn.Module) -> bool:
    packages = ("torch.nn.", "tensorkeep.")
    return all(type(part).__module__.startswith(packages) for part in module.modules())


def _is_activation(output: object) -> bool:
    return output is None or (isinstance(output, torch.Tensor) and output.is_floating_point())


def _recorded(output: torch.Tensor) -> torch.Tensor:
    return output.detach().clone().requires_grad_(output.requires_grad)
