"""PyTorch in one process: a sparse nn.Embedding under Adagrad, and fused Adam."""

from collections.abc import Callable

import torch

from ..arithmetic import EPSILON, Ints, gradient_pattern
from ..model import Model
from .serving import Json, Store, serve


class Embedding:
    def __init__(self, model: Model) -> None:
        self._weights = torch.zeros(sum(model.rows), model.width, requires_grad=True)
        self._optimizer = torch.optim.Adagrad([self._weights], model.learning_rate, eps=EPSILON)

    def prepare(self, batches: Ints, request: Json) -> Callable[[int], object]:
        torch.set_num_threads(request["threads"])
        rows = torch.from_numpy(batches)
        gradients = torch.from_numpy(gradient_pattern(batches.shape[1], self._weights.shape[1]))

        def step(number: int) -> None:
            self._optimizer.zero_grad()
            found = torch.nn.functional.embedding(rows[number], self._weights, sparse=True)
            torch.autograd.backward(found, gradients)
            self._optimizer.step()

        return step

    def read(self, rows: Ints) -> object:
        return self._weights.detach().numpy()[rows]


class FusedAdam:
    def __init__(self, model: Model) -> None:
        self._weights = torch.zeros(model.rows[0], requires_grad=True)
        self._weights.grad = torch.tensor(gradient_pattern(model.rows[0], 1).ravel())
        self._optimizer = torch.optim.Adam([self._weights], model.learning_rate, fused=True)

    def prepare(self, batches: Ints, request: Json) -> Callable[[int], object]:
        torch.set_num_threads(request["threads"])
        return lambda number: self._optimizer.step()

    def read(self, rows: Ints) -> object:
        return self._weights.detach().numpy()[rows]


def _create(model: Model) -> Store:
    return FusedAdam(model) if model.dense else Embedding(model)


if __name__ == "__main__":
    serve(_create, {"torch": torch.__version__})
