"""Trains DeepFM on the UCI Adult files, as they are published.

tensorkeep train --ps 2 --workers 2 -- python deepfm.py adult.data adult.test --output out
"""

import argparse
import functools
import hashlib
import math
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tensorkeep as tk

FIELDS = 14
FACTORS = 8
WIDTH = 1 + FACTORS  # A row is a feature's linear weight, then its factors.


@functools.cache
def feature_id(field: int, cell: str) -> int:
    """Any int64 is an id, so a hash needs no vocabulary. Numbers go by logarithmic buckets."""
    value = round(8 * math.log1p(int(cell))) if cell.isdigit() else cell
    digest = hashlib.blake2b(f"{field}={value}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def read_adult(path: Path) -> TensorDataset:
    """The test file opens with a `|` comment, and its labels end in a full stop."""
    lines = path.read_text().splitlines()
    records = [line.split(", ") for line in lines if line and not line.startswith("|")]
    ids = np.array([list(map(feature_id, range(FIELDS), record)) for record in records])
    labels = [float(record[FIELDS].startswith(">50K")) for record in records]
    return TensorDataset(torch.from_numpy(ids), torch.tensor(labels))


class DeepFM(nn.Module):
    def __init__(self, features: nn.Module) -> None:
        super().__init__()
        self.features = features
        self.deep = nn.Sequential(
            *self._layer(FIELDS * FACTORS, 64), *self._layer(64, 32), nn.Linear(32, 1)
        )

    @staticmethod
    def _layer(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(), nn.Dropout(0.2)]

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        weights, factors = self.features(ids).split([1, FACTORS], dim=2)
        pairs = (factors.sum(1).square() - factors.square().sum(1)).sum(1, keepdim=True) / 2
        logits: torch.Tensor = weights.sum(1) + pairs + self.deep(factors.flatten(1))
        return logits.squeeze(1)


def train(model: DeepFM, data: TensorDataset, epochs: int) -> None:
    rows = torch.optim.Adagrad(model.features.parameters(), lr=0.05)
    dense = torch.optim.Adam(model.deep.parameters(), lr=3e-3)
    loader = DataLoader(data, batch_size=512, shuffle=True)
    model, rows, dense, loader = tk.torch.prepare(model, rows, dense, loader)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(dense, T_max=epochs * len(loader))
    criterion = nn.BCEWithLogitsLoss()
    for _ in range(epochs):
        for ids, labels in loader:
            model.zero_grad()
            criterion(model(ids), labels).backward()
            rows.step()
            dense.step()
            scheduler.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="adult.data")
    parser.add_argument("test", type=Path, help="adult.test")
    parser.add_argument("--output", type=Path, required=True, help="a folder for scores and model")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    model = DeepFM(tk.torch.Embedding("features", WIDTH, initializer=tk.Normal(std=0.01)))
    train(model, read_adult(args.train), args.epochs)

    ids, labels = read_adult(args.test).tensors
    with torch.no_grad():
        logits = model.eval()(ids)
    auc, log_loss = tk.torch.Metric.auc(), tk.torch.Metric.log_loss()
    print(f"AUC {auc(logits, labels):.4f}, log loss {log_loss(logits, labels):.4f}")
    torch.save(model.state_dict(), args.output / "deepfm.pt")
    tk.torch.once(lambda: np.savetxt(args.output / "scores.txt", logits.sigmoid().numpy()))


if __name__ == "__main__":
    main()
