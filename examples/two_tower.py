"""Trains a two-tower retrieval model on generated data, until its recall stops rising.

tensorkeep train --ps 2 --workers 2 -- python two_tower.py
"""

import copy

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tensorkeep as tk

TOPICS, ITEMS_PER_TOPIC = 50, 20
ITEMS = TOPICS * ITEMS_PER_TOPIC
HISTORY = 10
NO_ITEM = ITEMS
DIM = 32
TEMPERATURE = 0.1
TOP = 20
MOST_EPOCHS, LEAST_GAIN = 20, 0.005


def generate(users: int, seed: int) -> TensorDataset:
    """Each user's padded history and next item. Four picks in five are from the user's topic."""
    generator = torch.Generator().manual_seed(seed)

    def draw(limit: int, columns: int = 1 + HISTORY) -> torch.Tensor:
        return torch.randint(limit, (users, columns), generator=generator)

    on_topic = draw(TOPICS, 1) * ITEMS_PER_TOPIC + draw(ITEMS_PER_TOPIC)
    picks = torch.where(draw(5) > 0, on_topic, draw(ITEMS))
    histories = picks[:, 1:].masked_fill(torch.arange(HISTORY) > draw(HISTORY, 1), NO_ITEM)
    return TensorDataset(histories, picks[:, 0])


class TwoTowers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.items = nn.Embedding(ITEMS + 1, DIM, sparse=True)
        nn.init.normal_(self.items.weight, std=0.05)
        self.history = nn.EmbeddingBag(ITEMS + 1, DIM, padding_idx=NO_ITEM, sparse=True)
        self.history.weight = self.items.weight
        self.user_tower = nn.Linear(DIM, DIM, bias=False)
        self.item_tower = nn.Linear(DIM, DIM, bias=False)

    def forward(self, histories: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
        """Each user's score for each item."""
        users, goods = self.history(histories), self.items(items)  # One round trip for both.
        queries = nn.functional.normalize(self.user_tower(users))
        keys = nn.functional.normalize(self.item_tower(goods))
        return queries @ keys.T / TEMPERATURE


def in_batch_loss(scores: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
    """The other users' items are the negatives, unless they are the same item."""
    repeats = (items[:, None] == items).fill_diagonal_(False)
    own = torch.arange(len(items))
    return nn.functional.cross_entropy(scores.masked_fill(repeats, -torch.inf), own)


@torch.no_grad()
def recall(model: TwoTowers, data: TensorDataset) -> float:
    """The share of users whose next item is among their top ones, out of all items."""
    histories, items = data.tensors
    return float(tk.torch.Metric.recall(TOP)(model(histories, torch.arange(ITEMS)), items))


def main() -> None:
    train, validation = generate(16_384, seed=0), generate(4096, seed=1)
    torch.manual_seed(0)
    model = TwoTowers()
    towers = [*model.user_tower.parameters(), *model.item_tower.parameters()]
    rows, dense = torch.optim.Adagrad([model.items.weight], 0.05), torch.optim.Adam(towers, 0.01)
    loader = DataLoader(train, batch_size=256, shuffle=True)
    model, rows, dense, loader = tk.torch.prepare(model, rows, dense, loader)

    best, best_state = 0.0, {}
    for epoch in range(1, MOST_EPOCHS + 1):
        for histories, items in loader:
            model.zero_grad()
            in_batch_loss(model(histories, items), items).backward()  # type: ignore[no-untyped-call]
            rows.step()
            dense.step()
        latest = recall(model, validation)
        print(f"epoch {epoch}: recall {latest:.4f}")
        if latest < best + LEAST_GAIN:
            break
        best, best_state = latest, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    print(f"kept: recall {recall(model, validation):.4f}")


if __name__ == "__main__":
    main()
