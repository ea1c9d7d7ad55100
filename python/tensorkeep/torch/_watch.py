"""Tells when a script uses a model, and leaves copies and pickles of the model plain."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch._compile import _disable_dynamo


class _Hook:
    def __init__(self, callback: Callable[[], object] | None = None) -> None:
        self._callback = callback

    def __call__(self, *_: object) -> None:
        if self._callback is None:
            return
        if torch.compiler.is_compiling():
            _call_outside_graph(self._callback)
        else:
            self._callback()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, ()


@_disable_dynamo
def _call_outside_graph(callback: Callable[[], object]) -> None:
    callback()


def _train(model: nn.Module, on_eval: _Hook, mode: bool = True) -> nn.Module:
    if not mode:
        on_eval()
    return type(model).train(model, mode)


def is_watched(model: nn.Module) -> bool:
    hooks = model._forward_pre_hooks.values()
    return any(isinstance(hook, _Hook) and hook._callback is not None for hook in hooks)


def watch(
    model: nn.Module,
    on_forward: Callable[[], object],
    on_inspection: Callable[[], object] | None = None,
) -> None:
    """Calls back before each forward pass, and at an inspection: `eval()` or `state_dict()`."""
    model.register_forward_pre_hook(_Hook(on_forward))
    if on_inspection is not None:
        model.register_state_dict_pre_hook(_Hook(on_inspection))  # type: ignore[no-untyped-call]
        model.train = functools.partial(_train, model, _Hook(on_inspection))  # type: ignore[method-assign]
