"""The copies that a script keeps of its models, such as a best state or a moving average."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import nn

from tensorkeep.torch._common.arrays import to_floats
from tensorkeep.torch._tables.proxy import Proxy

_SAMPLES = 256
_MOST_TENSORS = 10_000


class Copies:
    """A copy is a module, dict or list with a tensor for each shape of a model's parameters."""

    def __init__(self, objects: Iterable[object] = (), models: Sequence[nn.Module] = ()) -> None:
        shapes = [{p.shape for p in model.parameters() if p.requires_grad} for model in models]
        own = {_place_of(x) for model in models for x in (*model.parameters(), *model.buffers())}
        found: dict[int, torch.Tensor] = {}
        for tensors in map(_tensors_in, objects):
            if any(each and each <= {tensor.shape for tensor in tensors} for each in shapes):
                found.update({_place_of(tensor): tensor for tensor in tensors})
        self._tensors = [tensor for place, tensor in found.items() if place not in {0, *own}]

    def checksum(self) -> int:
        """Covers only a sample of the copies' values, as it is taken at every step."""
        flat = (tensor.detach().reshape(-1) for tensor in self._tensors)
        return sum(zlib.crc32(to_floats(x[:: 1 + len(x) // _SAMPLES]).tobytes()) for x in flat)


def _tensors_in(holder: object) -> list[torch.Tensor]:
    items: Iterable[object] = ()
    if isinstance(holder, nn.Module):
        items = holder.parameters()
    elif isinstance(holder, dict | list | tuple) and len(holder) <= _MOST_TENSORS:
        items = holder.values() if isinstance(holder, Mapping) else holder
    return [x for x in items if isinstance(x, torch.Tensor) and x.is_floating_point()]


def _place_of(tensor: torch.Tensor) -> int:
    """Where a tensor's values lie in memory, or 0 if they are not in this process."""
    return 0 if isinstance(tensor, Proxy) or tensor.layout != torch.strided else tensor.data_ptr()
