"""Dense state that each worker of an all-reduce group holds and steps for itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager

import torch
from torch import nn

from tensorkeep._client import Client
from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep._optimizers import SGD
from tensorkeep._tensors import DenseTensor
from tensorkeep.torch._common.arrays import Floats, to_floats
from tensorkeep.torch._common.update import Update
from tensorkeep.torch._model.declarations import Declaration
from tensorkeep.torch._model.dense import Buffer, DenseOnShards, local_optimizer
from tensorkeep.torch._model.parameter_groups import Group


class DenseOnWorkers:
    """One model's dense state, which the workers step.

    The shards have a copy, optimizer state too, as of the last step that assigned it. A stage's
    last step does, so between stages the model is loaded as from `DenseOnShards`.
    """

    def __init__(
        self,
        client: Client,
        declaration: Declaration,
        groups: Sequence[Group],
        buffers: Sequence[Buffer],
    ) -> None:
        self._client = client
        self._copy = DenseOnShards(client, declaration, groups, buffers)

        self._buffers = buffers
        self._optimizers = [(group, _with_state(group)) for group in groups if group.dense]
        self._parameters = [p for group, _ in self._optimizers for p in group.dense.values()]
        self._state = {
            declaration.dense(f"{name}:{key}", to_floats(values), SGD()): values
            for group, optimizer in self._optimizers
            for name, parameter in group.dense.items()
            for key, values in sorted(optimizer.state[parameter].items())
            if values.numel() > 0
        }
        self.device = self._parameters[0].device if self._parameters else torch.device("cpu")
        self._buffer_sizes = [buffer.encode().size for buffer in buffers]
        # Gradients; then records, rates and which parameters had a gradient; then buffers.
        self._sizes = [p.numel() for p in self._parameters]
        self._sizes += [1, len(self._optimizers), len(self._parameters), sum(self._buffer_sizes)]
        self._sums = torch.zeros(sum(self._sizes), device=self.device)
        self.in_group = False
        self.records = 0
        """The size of the minibatch that `contribute` is about to be called for."""

    def load(self, version: int | None) -> int:
        if self.in_group:
            raise StateError("under all-reduce, other versions can be read only between stages")
        return self._copy.load(version)

    def load_for_step(self, version: int | None) -> int:
        return version if self.in_group and version is not None else self.load(version)

    def prefetch(self, version: int) -> None:
        pass

    def contribute(self, update: Update) -> None:
        if not self.in_group:
            raise StateError("under all-reduce, the optimizer steps only inside job.batches")
        if not all(p.grad is None or bool(p.grad.isfinite().all()) for p in self._parameters):
            raise InvalidArgumentError("a dense gradient has a NaN or an infinity")
        *gradients, records, rates, used, _ = self._sums.split_with_sizes(self._sizes)
        for i, parameter in enumerate(self._parameters):
            if parameter.grad is not None:
                gradients[i].add_(parameter.grad.to_dense().flatten(), alpha=self.records)
                used[i] = 1
        records += self.records
        update.prelude = lambda _: rates.add_(
            rates.new_tensor([group.rate for group, _ in self._optimizers]), alpha=self.records
        )

    def edits(self, *, buffers: bool) -> Mapping[DenseTensor, Floats]:
        """In a group the model is the state, so an edit takes effect where it is made."""
        return {} if self.in_group else self._copy.edits(buffers=buffers)

    def accept_edits(self) -> None:
        pass

    def set_aside(self) -> AbstractContextManager[None]:
        return self._copy.set_aside()

    def assignments(self) -> Iterator[Update]:
        return self._copy.assignments()

    def begin_step(self) -> None:
        self._sums.zero_()

    def step_sums(self, *, with_buffers: bool) -> torch.Tensor:
        """This worker's part of the step. The member with the last slot gives the buffers."""
        if with_buffers:
            self._sums.split_with_sizes(self._sizes)[-1].copy_(self._encode_buffers())
        return self._sums

    def step(self, sums: torch.Tensor) -> None:
        """Takes the step that the whole group's sums describe."""
        *gradients, records, rates, used, buffers = sums.split_with_sizes(self._sizes)
        self._restore_buffers(buffers)
        if records == 0:
            return
        kept = [parameter.grad for parameter in self._parameters]
        for parameter, total, count in zip(self._parameters, gradients, used.tolist(), strict=True):
            mean = (total / records).view_as(parameter).to(parameter)
            parameter.grad = mean if count else None
        for (_, optimizer), rate in zip(self._optimizers, (rates / records).tolist(), strict=True):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        for parameter, gradient in zip(self._parameters, kept, strict=True):
            parameter.grad = gradient

    def flatten(self) -> torch.Tensor:
        """A copy of the whole state, for another member."""
        parts = [*self._tensors(), self._encode_buffers()]
        return torch.cat([part.flatten().to(self.device, torch.float64) for part in parts])

    def restore(self, flat: torch.Tensor) -> None:
        tensors = self._tensors()
        *parts, buffers = flat.split_with_sizes([t.numel() for t in tensors] + [self._sizes[-1]])
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_(part.view_as(tensor))
        self._restore_buffers(buffers)

    def save(self, update: Update) -> None:
        for part in self._copy.assignments():
            update.assign.update(part.assign)
        update.assign.update({tensor: to_floats(x) for tensor, x in self._state.items()})

    def load_saved(self, version: int) -> None:
        self._copy.load(version)
        pulled = self._client.pull(dict.fromkeys(self._state), version=version)
        for tensor, values in self._state.items():
            values.copy_(torch.from_numpy(pulled[tensor]))

    def _tensors(self) -> list[torch.Tensor]:
        return [*(parameter.data for parameter in self._parameters), *self._state.values()]

    def _encode_buffers(self) -> torch.Tensor:
        encoded = [torch.from_numpy(buffer.encode()).flatten() for buffer in self._buffers]
        return torch.cat([torch.empty(0), *encoded])

    def _restore_buffers(self, flat: torch.Tensor) -> None:
        parts = (
            flat.to("cpu", torch.float32).split_with_sizes(self._buffer_sizes)
            if self._buffers
            else ()
        )
        for buffer, part in zip(self._buffers, parts, strict=True):
            buffer.restore(part.numpy().reshape(buffer.encode().shape))


def _with_state(group: Group) -> torch.optim.Optimizer:
    """Torch makes most state at the first step, but here it has to be declared before that."""
    if getattr(group.rule, "dampening", 0) != 0:
        raise InvalidArgumentError("under all-reduce, SGD takes no dampening")
    optimizer = local_optimizer(group)
    if optimizer.state:
        return optimizer
    parameters: list[nn.Parameter] = list(group.dense.values())
    before = [(parameter.data.clone(), parameter.grad) for parameter in parameters]
    for parameter in parameters:
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    for parameter, (values, gradient) in zip(parameters, before, strict=True):
        parameter.data.copy_(values)
        parameter.grad = gradient
        for state in optimizer.state[parameter].values():
            state.zero_()
    return optimizer
