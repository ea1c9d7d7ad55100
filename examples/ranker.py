"""A model that scores items for a user. ranker_server.py and ranker_onnx.py put it to work.

tensorkeep train --job-dir run -- python ranker.py
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tensorkeep as tk

USERS, ITEMS = 100, 200


class Ranker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users = nn.Embedding(USERS, 8)
        self.items = nn.Embedding(ITEMS, 8)
        self.head = nn.Sequential(
            nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 1), nn.Flatten(0)
        )

    def forward(self, users: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(torch.cat([self.users(users), self.items(items)], dim=1))
        return logits


def main() -> None:
    # Generated clicks: users click on the items whose number is even or odd as theirs is.
    torch.manual_seed(0)
    users, items = torch.randint(USERS, (20_000,)), torch.randint(ITEMS, (20_000,))
    clicks = TensorDataset(users, items, (users % 2 == items % 2).float())

    model = Ranker()
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.3)
    criterion = nn.BCEWithLogitsLoss()
    loader = DataLoader(clicks, batch_size=200)
    model, optimizer, loader = tk.torch.prepare(model, optimizer, loader)
    for user, item, clicked in loader:
        optimizer.zero_grad()
        criterion(model(user, item), clicked).backward()
        optimizer.step()


if __name__ == "__main__":
    main()
