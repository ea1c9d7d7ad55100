"""A DLRM-shaped PyTorch script, with its 26 tables in one of four places.

Each process appends a line of JSON to the result file: when its steps ended, and its last loss.
"""

import argparse
import json
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

TABLES, WIDTH, ROWS = 26, 16, 200_000
LEARNING_RATE, SPREAD = 0.02, 0.01
Batch = tuple[Tensor, Tensor]


class Clicks(torch.utils.data.Dataset[Batch]):
    def __init__(self, records: int) -> None:
        random = np.random.default_rng(0)
        ids = random.zipf(1.05, (records, TABLES)) * 2_654_435_761 % ROWS
        self.ids = torch.from_numpy(ids)
        self.labels = torch.from_numpy(random.random(records) < 0.2 + 0.5 * (ids[:, 0] % 2)).float()

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int | Tensor) -> Batch:
        return self.ids[index], self.labels[index]

    def __getitems__(self, indices: list[int]) -> Batch:
        return self[torch.as_tensor(indices)]


def as_is(batch: Any) -> Any:
    return batch


class PlainTables(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(ROWS, WIDTH, sparse=True) for _ in range(TABLES))
        for weight in self.parameters():
            nn.init.normal_(weight, std=SPREAD)

    def forward(self, ids: Tensor) -> Tensor:
        return torch.cat([table(ids[:, i]) for i, table in enumerate(self.tables)], 1)


class FusedTables(nn.Module):
    """The operator behind TorchRec's fused tables. Its backward pass applies the optimizer."""

    def __init__(self) -> None:
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

        super().__init__()
        self.tables = tbe.SplitTableBatchedEmbeddingBagsCodegen(
            [(ROWS, WIDTH, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)] * TABLES,
            optimizer=tbe.OptimType.EXACT_ADAGRAD,
            learning_rate=LEARNING_RATE,
            eps=1e-10,
        )
        self.tables.init_embedding_weights_uniform(-SPREAD * 3**0.5, SPREAD * 3**0.5)

    def forward(self, ids: Tensor) -> Tensor:
        rows: Tensor = self.tables(ids.t().flatten(), torch.arange(ids.numel() + 1))
        return rows


class ServedTables(nn.Module):
    def __init__(self) -> None:
        import tensorkeep as tk

        super().__init__()
        self.names, start = [f"t{i}" for i in range(TABLES)], tk.Normal(0, SPREAD)
        self.tables = tk.torch.EmbeddingCollection(
            {name: tk.torch.Embedding(name, WIDTH, initializer=start) for name in self.names}
        )

    def forward(self, ids: Tensor) -> Tensor:
        rows = self.tables({name: ids[:, i] for i, name in enumerate(self.names)})
        return torch.cat(list(rows.values()), 1)


def model_on(tables: nn.Module) -> nn.Sequential:
    hidden = [nn.Linear(TABLES * WIDTH, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU()]
    return nn.Sequential(tables, *hidden, nn.Linear(32, 1), nn.Flatten(0))


def set_up(flags: argparse.Namespace) -> tuple[nn.Module, Any, Iterable[Batch]]:
    """The model, its optimizer and its batches."""
    torch.manual_seed(0)
    clicks, size = Clicks(flags.batch * flags.steps), flags.batch // flags.workers
    if flags.tables == "modules":
        import tensorkeep as tk

        job, rule = tk.torch.Job(), tk.Adagrad(lr=LEARNING_RATE)
        model = job.build(lambda: model_on(ServedTables()))
        batches = job.batches(clicks, size, batches_per_step=flags.workers, collate_fn=as_is)
        return model, job.optimizer(model, dense=rule, sparse=rule), batches

    model = model_on(FusedTables() if flags.tables == "fbgemm" else PlainTables())
    trained = model[1:] if flags.tables == "fbgemm" else model
    optimizer = torch.optim.Adagrad(trained.parameters(), lr=LEARNING_RATE)
    loader = torch.utils.data.DataLoader(clicks, size, collate_fn=as_is)
    if flags.tables == "prepare":
        import tensorkeep as tk

        model, optimizer, loader = tk.torch.prepare(model, optimizer, loader)
    return model, optimizer, loader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", choices=["modules", "prepare", "torch", "fbgemm"])
    parser.add_argument("result", type=Path)
    parser.add_argument("--batch", type=int, default=1024, help="records a step, of all workers")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--workers", type=int, default=1)
    flags = parser.parse_args()

    model, optimizer, batches = set_up(flags)
    ends, losses = [], []
    for ids, labels in batches:
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(model(ids), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        ends.append(time.time())
        losses.append(loss.item())
    with flags.result.open("a") as file:
        print(json.dumps({"ends": ends, "loss": float(np.mean(losses[-10:]))}), file=file)


if __name__ == "__main__":
    main()
