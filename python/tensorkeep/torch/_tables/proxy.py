"""The base of the tensors that have a shape but no memory of their own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch

Operator = torch._ops.OpOverload
_AS_IT_IS = nullcontext()


class Proxy(torch.Tensor):
    """Autograd sees it as any tensor. Below autograd, operators get `resolve()` in its place."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def shaped(cls, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Self:
        made: Self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        return made

    def resolve(self) -> torch.Tensor:
        """The values, in a plain tensor that is the same each time: it may be written to."""
        raise NotImplementedError

    def own_inference_mode(self) -> AbstractContextManager[Any]:
        """Tensors that are made in it are inference tensors if this one is."""
        wanted = self.is_inference()
        return (
            _AS_IT_IS
            if wanted == torch.is_inference_mode_enabled()
            else torch.inference_mode(wanted)
        )

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return on_values(func, args, kwargs or {})

    # These reach the memory without an operator.

    def numpy(self, *, force: bool = False) -> Any:
        return self._plain().numpy(force=force)

    def tolist(self) -> Any:
        return self.resolve().tolist()

    def data_ptr(self) -> int:
        return self.resolve().data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        return self.resolve().untyped_storage()

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        return self._plain().__dlpack__(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.resolve())

    def _plain(self) -> torch.Tensor:
        return self.resolve().detach().requires_grad_(self.requires_grad)


def on_values(func: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return func(*map(_resolved, args), **{name: _resolved(x) for name, x in kwargs.items()})


def _resolved(argument: Any) -> Any:
    """An operator's argument is a tensor, a list, or holds no tensor."""
    if isinstance(argument, list | tuple):
        return [_resolved(item) for item in argument]
    return argument.resolve() if isinstance(argument, Proxy) else argument


def writes_to_first(func: Operator) -> bool:
    alias = func._schema.arguments[0].alias_info
    return alias is not None and alias.is_write
