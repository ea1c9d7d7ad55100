"""The built-in DeepFM of docs/reference/models.md in single-process PyTorch, for deepfm.py."""

import ctypes
import time
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from deepfm_data import INTEGERS, MISSING, Records
from torch import Tensor, nn

RATE = 0.05
MLP_RATE = RATE / 5
INITIAL_ACCUMULATOR = 1e-4
EMBEDDING_BOUND = 0.05
LINEAR_RANGE = 4


@dataclass(frozen=True)
class Features:
    labels: Tensor
    rows: Tensor  # [records, 39]: the table row of each column's bucket or category.
    values: Tensor  # [records, 13]: the standardized integers, 0 where missing.

    def __getitem__(self, records: slice) -> "Features":
        return Features(self.labels[records], self.rows[records], self.values[records])


def encode(records: Records, encoding: dict[str, Any]) -> Features:
    """The features of docs/reference/data.md, with the buckets and scales of the encoding."""
    columns, values = [], []
    codings = [column for column in encoding["columns"] if column["role"] == "numeric"]
    for numbers, coding in zip(records.integers.T, codings, strict=True):
        present = numbers != MISSING
        columns.append(np.where(present, np.searchsorted(coding["bounds"], numbers, "right"), -1))
        center, scale = coding["scaling"]
        scaled = (numbers - center) / scale
        linear = scaled.clip(-LINEAR_RANGE, LINEAR_RANGE)
        values.append(present * (linear + np.sign(scaled) * np.log1p(abs(scaled - linear))))
    rows, first_row = [], 0
    for column in (*columns, *records.categories.T):
        distinct, positions = np.unique(column, return_inverse=True)
        rows.append(first_row + positions)
        first_row += len(distinct)
    return Features(
        torch.tensor(records.labels, dtype=torch.float32),
        torch.tensor(np.stack(rows, axis=1)),
        torch.tensor(np.stack(values, axis=1), dtype=torch.float32),
    )


class DeepFM(nn.Module):
    """Arranged for speed. A row holds an id's embedding and then its weight, so there is one sparse
    gradient, with each of the batch's ids once. The 13 values' rows, which every batch has, are a
    dense tensor. Adagrad treats each element alike either way."""

    def __init__(self, rows: int, fields: int, dim: int, hidden: list[int]) -> None:
        super().__init__()
        self.dim = dim
        self.bias = nn.Parameter(torch.zeros(1))
        self.table = nn.Embedding(rows, dim + 1, sparse=True)
        self.value_rows = nn.Parameter(torch.empty(INTEGERS, dim + 1))
        for table in (self.table.weight, self.value_rows):
            nn.init.uniform_(table, -EMBEDDING_BOUND, EMBEDDING_BOUND)
            nn.init.zeros_(table[:, dim])
        self.mlp = nn.Sequential()
        for inputs, units in pairwise([fields * dim, *hidden]):
            self.mlp.extend([nn.Linear(inputs, units), nn.ReLU(inplace=True)])
        self.mlp.append(nn.Linear(hidden[-1], 1, bias=False))
        for name, parameter in self.mlp.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            else:
                nn.init.kaiming_uniform_(parameter, nonlinearity="relu")

    def forward(self, batch: Features) -> Tensor:
        records, fields = batch.rows.shape
        distinct, positions = torch.unique(batch.rows.view(-1), return_inverse=True)
        embeddings, own_terms = self.split(self.table(distinct))
        value_embeddings, value_weights = torch.split(self.value_rows, [self.dim, 1], dim=1)

        scaled = batch.values[:, :, None] * value_embeddings
        inputs = embeddings.index_select(0, positions).view(records, fields, self.dim)
        inputs = inputs + nn.functional.pad(scaled, (0, 0, 0, fields - INTEGERS))
        # The pairs are half of the sum's square, less half of each feature's own.
        logits: Tensor = (
            self.bias
            + own_terms.index_select(0, positions).view(records, fields).sum(1)
            + batch.values @ value_weights[:, 0]
            - batch.values.square() @ value_embeddings.square().sum(1) / 2
            + inputs.sum(1).square().sum(1) / 2
            + self.mlp(inputs.view(records, -1))[:, 0]
        )
        return logits

    def split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's embedding, and its weight less half of that embedding's square."""
        embeddings = rows[:, : self.dim].contiguous()
        return embeddings, rows[:, self.dim] - embeddings.square().sum(1) / 2


class Trainer:
    def __init__(self, model: DeepFM, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
        self.model = model
        adagrad = partial(
            torch.optim.Adagrad, lr=RATE, initial_accumulator_value=INITIAL_ACCUMULATOR
        )
        dense: list[dict[str, Any]] = [
            {"params": [model.bias, model.value_rows]},
            {"params": model.mlp.parameters(), "lr": MLP_RATE},
        ]
        self.optimizers = [adagrad(model.table.parameters()), adagrad(dense, fused=True)]

    def records_per_s(self, batches: list[Features], untimed: int) -> float:
        """Trains on each batch, and times all but the first few."""
        for batch in batches[:untimed]:
            self.step(batch)
        start = time.perf_counter()
        for batch in batches[untimed:]:
            self.step(batch)
        return sum(len(batch.labels) for batch in batches[untimed:]) / (time.perf_counter() - start)

    def step(self, batch: Features) -> None:
        loss = nn.functional.binary_cross_entropy_with_logits(self.model(batch), batch.labels)
        torch.autograd.backward(loss)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()


def keep_large_allocations() -> None:
    """As Tensorkeep's nodes do. Otherwise each step's tensors would be fresh pages."""
    trim_threshold, mmap_threshold = -1, -3
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 1 << 30)
    libc.mallopt(mmap_threshold, 32 << 20)


@torch.no_grad()
def auc(model: DeepFM, records: Features) -> float:
    scores, labels = model(records), records.labels
    negatives = scores[labels == 0].sort().values
    positives = scores[labels == 1]
    below = torch.searchsorted(negatives, positives) + torch.searchsorted(
        negatives, positives, right=True
    )
    return float(below.double().mean()) / (2 * len(negatives))
