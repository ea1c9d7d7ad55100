"""Keeps a model's dense parameters and buffers in step with the job."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from tensorkeep._arrays import read_at
from tensorkeep._client import Client
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._optimizers import SGD
from tensorkeep._tensors import DenseTensor, StartedPull, pull_into
from tensorkeep.torch._common.arrays import Encoding, Floats, to_floats
from tensorkeep.torch._common.update import Update
from tensorkeep.torch._model.declarations import Declaration
from tensorkeep.torch._model.optimizer_guard import exempt
from tensorkeep.torch._model.parameter_groups import Group


class DenseState(Protocol):
    """One model's dense state, whether the shards or the workers keep it."""

    def load(self, version: int | None) -> int:
        """Puts that version, or the latest, into the model. Returns which it was."""

    def load_for_step(self, version: int | None) -> int:
        """Loads a version for a training step, which may make do with what the model has."""

    def prefetch(self, version: int) -> None:
        """Begins to fetch a version that is about to be made, and will then be loaded."""

    def contribute(self, update: Update) -> None:
        """Adds the model's dense gradients and buffers to a step."""

    def edits(self, *, buffers: bool) -> Mapping[DenseTensor, Floats]:
        """The tensors that the script has changed since they were loaded."""

    def accept_edits(self) -> None:
        """Notes that the edits to parameters are on their way to the shards."""

    def set_aside(self) -> AbstractContextManager[None]:
        """Gives the model its values back, edits included, when the context ends."""

    def assignments(self) -> Iterator[Update]:
        """The pushes that make the model's present values the job's."""


@dataclass(frozen=True)
class Buffer:
    """A model's buffer. It is looked up at each use, as its module may replace the tensor."""

    name: str
    module: nn.Module
    attribute: str
    encoding: Encoding

    @property
    def values(self) -> torch.Tensor:
        return self.module.get_buffer(self.attribute)

    def encode(self) -> Floats:
        return self.encoding.encode(self.values)

    def restore(self, stored: Floats) -> None:
        self.values.data.copy_(self.encoding.decode(stored))


def persistent_buffers(model: nn.Module, prefix: str) -> list[Buffer]:
    buffers = []
    for name, values in model.named_buffers():
        path, _, attribute = name.rpartition(".")
        module = model.get_submodule(path)
        if attribute not in module._non_persistent_buffers_set and values.numel() > 0:
            buffers.append(Buffer(prefix + name, module, attribute, Encoding(values)))
    return buffers


class DenseOnShards:
    """The shards step the parameters, and the model holds a copy."""

    def __init__(
        self,
        client: Client,
        declaration: Declaration,
        groups: Sequence[Group],
        buffers: Sequence[Buffer],
        local_steps: int = 1,
    ) -> None:
        self._client = client
        self._local_steps = local_steps
        self._local = [
            (group, local_optimizer(group)) for group in groups if group.dense and local_steps > 1
        ]
        self._parameters = {
            declaration.dense(name, to_floats(parameter), group.rule): (parameter, group)
            for group in groups
            for name, parameter in group.dense.items()
            if parameter.numel() > 0
        }
        self._buffers = {declaration.dense(b.name, b.encode(), SGD()): b for b in buffers}
        self._unedited: dict[DenseTensor, torch.Tensor] = {}
        self._coming: tuple[StartedPull, dict[DenseTensor, Floats]] | None = None
        self._pulled_version = 0
        self._steps_until_pull = 0

    def load(self, version: int | None) -> int:
        self._steps_until_pull = 0
        self._pulled_version = self._pull(version)
        return self._pulled_version

    def load_for_step(self, version: int | None) -> int:
        if version is not None or self._steps_until_pull <= 0:
            self._pulled_version = self._pull(version)
            self._steps_until_pull = self._local_steps
        return self._pulled_version

    def prefetch(self, version: int) -> None:
        if self._coming is None or self._coming[0].version != version:
            arrays = self._new_arrays()
            pull = StartedPull(self._client._native, [], list(arrays.items()), version)
            self._coming = pull, arrays

    def contribute(self, update: Update) -> None:
        self.add_gradients(update)
        self.add_buffers(update)
        if self._local:
            update.computed_at = self._pulled_version
        self._steps_until_pull -= 1
        # A gradient that the push will refuse must not reach the local state either.
        if self._local and self._gradients_are_finite():
            for group, optimizer in self._local:
                optimizer.param_groups[0]["lr"] = group.rate
                optimizer.step()
            self.accept_edits()

    def add_gradients(self, update: Update, only: Container[Group] | None = None) -> None:
        for tensor, (parameter, group) in self._parameters.items():
            if (only is None or group in only) and (gradient := parameter.grad) is not None:
                update.gradients[tensor] = to_floats(gradient)
                update.groups[tensor] = group.options

    def add_buffers(self, update: Update) -> None:
        update.assign.update({tensor: b.encode() for tensor, b in self._buffers.items()})

    def edits(self, *, buffers: bool) -> dict[DenseTensor, Floats]:
        unedited = self._unedited
        edits = {
            tensor: to_floats(parameter).copy()
            for tensor, (parameter, _) in self._parameters.items()
            if tensor in unedited and not _are_equal(parameter, unedited[tensor])
        }
        for tensor, buffer in self._buffers.items() if buffers else ():
            values = buffer.encode()
            if tensor in unedited and not np.array_equal(values, unedited[tensor].numpy()):
                edits[tensor] = values.copy()
        return edits

    def accept_edits(self) -> None:
        for tensor, (parameter, _) in self._parameters.items():
            self._unedited[tensor] = parameter.detach().clone()

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        tensors: list[torch.Tensor] = [p for p, _ in self._parameters.values()]
        tensors += [buffer.values for buffer in self._buffers.values()]
        before, unedited = [tensor.detach().clone() for tensor in tensors], dict(self._unedited)
        try:
            yield
        finally:
            self._unedited = unedited
            for tensor, values in zip(tensors, before, strict=True):
                tensor.data.copy_(values)

    def assignments(self) -> Iterator[Update]:
        values = {tensor: to_floats(p) for tensor, (p, _) in self._parameters.items()}
        values.update({tensor: buffer.encode() for tensor, buffer in self._buffers.items()})
        if values:
            yield Update(assign=values)

    def _new_arrays(self) -> dict[DenseTensor, Floats]:
        return {t: np.empty(t.shape, np.float32) for t in (*self._parameters, *self._buffers)}

    def _pull(self, version: int | None) -> int:
        coming, self._coming = self._coming, None
        if coming is not None and coming[0].version == version:
            loaded, pulled = coming[0].wait(), coming[1]
        else:
            pulled = self._new_arrays()
            loaded = pull_into(self._client._native, [], [*pulled.items()], read_at(version, None))
        self._unedited = {tensor: torch.from_numpy(values) for tensor, values in pulled.items()}
        for tensor, (parameter, _) in self._parameters.items():
            parameter.data.copy_(self._unedited[tensor])
        for tensor, buffer in self._buffers.items():
            buffer.restore(pulled[tensor])
        return loaded

    def _gradients_are_finite(self) -> bool:
        gradients = (parameter.grad for parameter, _ in self._parameters.values())
        return all(g is None or bool(g.isfinite().all()) for g in gradients)


def _are_equal(parameter: torch.Tensor, loaded: torch.Tensor) -> bool:
    is_plain = parameter.is_cpu and parameter.dtype is loaded.dtype is torch.float32
    if is_plain and not torch._C._is_tracing():
        # Several times quicker than torch.equal, and this runs for every parameter at every step.
        return bool((parameter.numpy(force=True) == loaded.numpy(force=True)).all())
    return torch.equal(parameter, loaded.to(parameter))


def local_optimizer(group: Group) -> torch.optim.Optimizer:
    """Torch's twin of the group's rule, which moves the copy between pulls."""
    name = type(group.rule).__name__
    twin: Any = getattr(torch.optim, name, None)
    if twin is None:
        raise InvalidArgumentError(f"a worker can only step by a rule that torch has, not {name}")
    optimizer: torch.optim.Optimizer = twin(group.dense.values(), **dataclasses.asdict(group.rule))
    exempt(optimizer)
    return optimizer
