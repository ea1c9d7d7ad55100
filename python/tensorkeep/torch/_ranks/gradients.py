"""Gradients that no optimizer has stepped yet, and their average over the ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tensorkeep.torch._common.arrays import Floats, Ids, to_floats
from tensorkeep.torch._ranks.records import from_words, to_words
from tensorkeep.torch._tables.gradient import RowGradient, parts_of
from tensorkeep.torch._tables.weight import GRAD, TableWeight

_ID_WORDS = 4


class Gradients:
    """Knows which parameters a backward pass has reached since they were last stepped."""

    def __init__(self) -> None:
        self._parameters: list[torch.Tensor] = []
        self._unstepped: set[int] = set()
        self._unaveraged: set[int] = set()
        self.backward_passes = 0
        """Rises with each backward pass, by at least one."""

    def track(self, parameters: Iterable[torch.Tensor], average: Callable[[], None] | None) -> None:
        """`average`, if given, is called before the script sees a gradient that is only its own.

        DistributedDataParallel averages in every backward pass. A script that does not look at its
        gradients need not pay for that, as a step averages them anyway.
        """
        classes: dict[type, type] = {}
        for parameter in parameters:
            self._parameters.append(parameter)
            frozen = not parameter.requires_grad
            parameter.requires_grad_().register_post_accumulate_grad_hook(self._note)  # type: ignore[no-untyped-call]
            parameter.requires_grad_(not frozen)
            if average is not None:
                base = type(parameter)
                parameter.__class__ = classes.setdefault(base, self._averaging(base, average))

    def stepped(self, parameters: Iterable[torch.Tensor]) -> None:
        keys = {id(parameter) for parameter in parameters}
        self._unstepped -= keys
        self._unaveraged -= keys

    def will_average(self) -> None:
        self._unaveraged.clear()

    def pack(self, weight: int) -> Floats:
        """The gradients that are not yet stepped, to be averaged with this weight. May be empty."""
        pieces: list[Any] = []
        for index, parameter in enumerate(self._parameters):
            if (
                id(parameter) not in self._unstepped
                or (gradient := GRAD.__get__(parameter)) is None
            ):
                continue
            if isinstance(parameter, TableWeight):
                ids, rows = RowGradient.of(
                    parameter, parameter.table, *parts_of(gradient)
                ).coalesced()
            else:
                ids, rows = np.empty(0, np.int64), gradient
            pieces += [_words(np.append([index, len(ids)], ids)), to_floats(rows).reshape(-1)]
        return np.concatenate([_words([weight]), *pieces]) if pieces else np.empty(0, np.float32)

    def set_to_mean(self, packed: Sequence[Floats]) -> None:
        """Sums in the order given, so that every rank gets the same bits."""
        packed = [words for words in packed if len(words) > 0]
        weights = [int(_integers(words[:_ID_WORDS])[0]) for words in packed]
        terms: dict[int, list[tuple[Ids, torch.Tensor]]] = {}
        for words, weight in zip(packed, weights, strict=True):
            for index, ids, values in self._unpack(words[_ID_WORDS:]) if weight > 0 else ():
                terms.setdefault(index, []).append((ids, values * (weight / sum(weights))))
        for index, parts in terms.items():
            parameter = self._parameters[index]
            if isinstance(parameter, TableWeight):
                mean: torch.Tensor = RowGradient.of(parameter, parameter.table, *parts)
            else:
                mean = sum((values for _, values in parts[1:]), parts[0][1]).to(parameter)
            GRAD.__set__(parameter, mean)
            self._unstepped.add(id(parameter))

    def _unpack(self, words: Floats) -> Iterator[tuple[int, Ids, torch.Tensor]]:
        while len(words) > 0:
            index, count = _integers(words[: 2 * _ID_WORDS]).tolist()
            ids, words = np.split(words[2 * _ID_WORDS :], [count * _ID_WORDS])
            parameter = self._parameters[index]
            is_table = isinstance(parameter, TableWeight)
            shape = torch.Size((count, parameter.shape[1])) if is_table else parameter.shape
            values, words = np.split(words, [shape.numel()])
            yield index, _integers(ids), torch.from_numpy(values).view(shape)

    def _note(self, parameter: torch.Tensor) -> None:
        self._unstepped.add(id(parameter))
        self._unaveraged.add(id(parameter))
        self.backward_passes += 1

    def _averaging(self, base: Any, average: Callable[[], None]) -> type:
        def read(parameter: torch.Tensor) -> Any:
            in_backward = torch._C._current_graph_task_id() != -1
            if id(parameter) in self._unaveraged and not in_backward:
                average()
            return base.grad.__get__(parameter)

        def write(parameter: torch.Tensor, gradient: torch.Tensor | None) -> None:
            if gradient is None:
                self.stepped([parameter])
            base.grad.__set__(parameter, gradient)

        return type(base.__name__, (base,), {"grad": property(read, write), "__slots__": ()})


def _words(integers: Any) -> Floats:
    return to_words(np.asarray(integers, "<i8").tobytes())


def _integers(words: Floats) -> Ids:
    return np.frombuffer(from_words(words), "<i8").copy()
