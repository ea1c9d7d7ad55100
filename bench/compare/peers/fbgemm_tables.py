"""FBGEMM's table-batched embeddings on the CPU, whose backward pass applies the optimizer.

Its tables have a fixed size, so it is given row numbers. Each is a bag of its own, because the CPU
operator always pools.
"""

from collections.abc import Callable
from importlib.metadata import version

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

from ..arithmetic import EPSILON, Ints, gradient_pattern
from ..model import Model
from .serving import Json, serve

_RULES = {
    "adagrad": tbe.OptimType.EXACT_ADAGRAD,
    "rowwise-adagrad": tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
}


class Tables:
    def __init__(self, model: Model) -> None:
        self._width = model.width
        self._tables = tbe.SplitTableBatchedEmbeddingBagsCodegen(
            [(sum(model.rows), model.width, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)],
            optimizer=_RULES[model.rule],
            learning_rate=model.learning_rate,
            eps=EPSILON,
            bounds_check_mode=tbe.BoundsCheckMode.NONE,
        )
        self._weights = self._tables.split_embedding_weights()[0]
        self._weights.zero_()

    def prepare(self, batches: Ints, request: Json) -> Callable[[int], object]:
        torch.set_num_threads(request["threads"])
        rows = torch.from_numpy(batches)
        offsets = torch.arange(batches.shape[1] + 1)
        gradients = torch.from_numpy(gradient_pattern(batches.shape[1], self._width))
        return lambda number: self._tables(rows[number], offsets).backward(gradients)

    def read(self, rows: Ints) -> object:
        return self._weights.numpy()[rows]


if __name__ == "__main__":
    serve(Tables, {name: version(name) for name in ("fbgemm-gpu-cpu", "torch")})
