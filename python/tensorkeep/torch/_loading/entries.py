"""Lists the tensors that a model needs, under the names that training gave them, and finds them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from tensorkeep._arrays import Floats
from tensorkeep._checkpoint import INTERNAL_PREFIX
from tensorkeep._errors import InvalidArgumentError, NotFoundError
from tensorkeep.torch._embedding import TableModule
from tensorkeep.torch._loading.saved import Saved
from tensorkeep.torch._model.declarations import some
from tensorkeep.torch._model.marks import marked_sizes, plain_name

Rename = Callable[[str], str]

# What a buffer was, by whether it is a float and by how many 16-bit pieces each value has.
_WIDE_DTYPES = {
    (True, 2): torch.float32,
    (True, 4): torch.float64,
    (False, 2): torch.int32,
    (False, 4): torch.int64,
}


@dataclass(frozen=True)
class Place:
    module: nn.Module
    attribute: str
    key: str
    """In the `state_dict`."""

    def get(self) -> torch.Tensor:
        tensor: torch.Tensor = getattr(self.module, self.attribute)
        return tensor


@dataclass(eq=False)
class Entry:
    """A parameter or a persistent buffer. A tied one has several places and names."""

    shape: tuple[int, ...]
    is_buffer: bool
    is_sizeless: bool
    places: list[Place] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    @property
    def size(self) -> int | None:
        """Its number of rows, as a table."""
        return None if self.is_sizeless else self.shape[0]

    @property
    def padding_idx(self) -> int | None:
        """That of its modules, if they agree."""
        found = {getattr(place.module, "padding_idx", None) for place in self.places}
        return found.pop() if len(found) == 1 else None

    def decode(self, stored: Floats, dtype: torch.dtype) -> torch.Tensor:
        """Undoes `Encoding`. The model need not have the dtype, or first values, that it had."""
        if stored.shape == self.shape:
            return torch.from_numpy(stored)
        pieces = stored.shape[-1]
        if 2 * pieces != dtype.itemsize:
            dtype = _WIDE_DTYPES.get((dtype.is_floating_point, pieces), dtype)
        bits = stored.clip(-(2**15), 2**15 - 1).astype(np.int16)
        if 2 * pieces != dtype.itemsize or not np.array_equal(bits, stored):
            raise _misfit(self.names[0], f"the shape {stored.shape}", self.shape)
        return torch.from_numpy(bits).view(-1).view(dtype).reshape(self.shape)


class Entries(Sequence[Entry]):
    """Several models are named as `prepare` names them."""

    def __init__(self, models: Sequence[nn.Module], prefix: str, rename: Rename | None) -> None:
        self._layers: set[str] = set()
        found: dict[int, Entry] = {}
        for path, module in _named_modules(models):
            for attribute, tensor, is_buffer in _own_tensors(module):
                key = path + attribute
                if nn.parameter.is_lazy(tensor):
                    raise InvalidArgumentError(f"{key!r} is lazy: give its module its sizes")
                is_sizeless = isinstance(module, TableModule) and attribute == "weight"
                name = str(module.name) if is_sizeless else plain_name(prefix + key)
                entry = found.setdefault(
                    id(tensor), Entry(tuple(tensor.shape), is_buffer, is_sizeless)
                )
                entry.places.append(Place(module, attribute, key))
                entry.names.append(rename(name) if rename else name)
                if not (rename or is_sizeless or module._modules):
                    self._layers.add(name.rpartition(".")[0])
        self._entries = list(found.values())
        if not self._entries:
            raise InvalidArgumentError("the model has no parameter and no buffer to load")

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Entry:  # type: ignore[override]
        return self._entries[index]

    def find_in(self, saved: Saved) -> dict[Entry, str]:
        """The stored name of each entry that has any values. Raises unless all of them fit."""
        stored = {plain_name(n): n for n in saved.specs if not n.startswith(INTERNAL_PREFIX)}
        found, missing = {}, []
        for entry in (entry for entry in self if 0 not in entry.shape):
            names = sorted({stored[name] for name in entry.names if name in stored})
            if len(names) > 1:
                raise InvalidArgumentError(f"the model ties {some(names)}, and {saved} does not")
            if names:
                found[entry] = names[0]
            else:
                missing.append(entry.names[0])
        if missing:
            raise NotFoundError(
                f"{saved} has no {some(missing)}; it has {some(sorted(stored))}. If they were "
                "trained under other names, give prefix= or rename="
            )
        for entry, name in found.items():
            _check_fit(entry, name, saved)
        self._check_layers_are_whole(saved, set(stored.values()) - set(found.values()))
        return found

    def _check_layers_are_whole(self, saved: Saved, unused: set[str]) -> None:
        """A model may leave out a tower or a head, but a layer without its bias is a mistake."""
        for name in sorted(unused):
            layer, _, attribute = plain_name(name).rpartition(".")
            if (
                layer in self._layers
                and attribute.isidentifier()
                and not saved.specs[name].is_table
            ):
                raise InvalidArgumentError(
                    f"{saved} has {name!r}, which that layer of the model lacks; make the layer "
                    "with the settings that it was trained with"
                )


def _named_modules(models: Sequence[nn.Module]) -> Iterator[tuple[str, nn.Module]]:
    stateful = [m for m in models if any(True for _ in (*m.parameters(), *m.buffers()))]
    for index, model in enumerate(stateful):
        start = str(index) if len(stateful) > 1 else ""
        for path, module in model.named_modules(prefix=start, remove_duplicate=False):
            yield f"{path}." if path else "", module


def _own_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor, bool]]:
    """Each with its name, and whether it is a buffer."""
    for name, parameter in module._parameters.items():
        if parameter is not None:
            yield name, parameter, False
    for name, buffer in module._buffers.items():
        if buffer is not None and name not in module._non_persistent_buffers_set:
            yield name, buffer, True


def _check_fit(entry: Entry, name: str, saved: Saved) -> None:
    spec, shape = saved.specs[name], entry.shape
    if not spec.is_table:
        if entry.is_sizeless:
            raise InvalidArgumentError(
                f"{name!r} was trained as a dense tensor: load it into a torch.nn embedding"
            )
        if spec.shape != shape and not (entry.is_buffer and spec.shape[:-1] == shape):
            raise _misfit(name, f"the shape {spec.shape}", shape)
    elif entry.is_buffer or shape[1:] != spec.shape:
        wanted = f"rows of width {shape[1]}" if entry.is_sizeless else shape
        raise _misfit(name, f"rows of width {spec.shape[0]}", wanted)
    elif entry.size is not None:
        sizes = marked_sizes(name, saved.specs)
        if sizes and entry.size not in sizes:
            raise _misfit(name, f"the shape {(sizes[-1], *spec.shape)}", shape)
        if not sizes and (count := saved.count_rows(name)) > entry.size:
            raise _misfit(name, f"{count} rows", shape)


def _misfit(name: str, stored: str, wanted: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"{name!r} was saved with {stored}, and the model has {wanted}")
