"""Trains a two-tower retrieval model on generated data, until its recall stops rising.

tensorkeep train --ps 2 --workers 2 -- python two_tower.py
"""

import torch
from torch import nn
from torch.utils.data import TensorDataset

import tensorkeep as tk

TOPICS, ITEMS_PER_TOPIC = 50, 20
ITEMS = TOPICS * ITEMS_PER_TOPIC
HISTORY = 10
NO_ITEM = -1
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
        small = tk.Normal(std=0.05)
        # Both modules name one table, so the towers share its rows.
        history = tk.torch.EmbeddingBag("items", DIM, padding_idx=NO_ITEM, initializer=small)
        item = tk.torch.Embedding("items", DIM, initializer=small)
        self.tables = tk.torch.EmbeddingCollection({"history": history, "item": item})
        self.user_tower = nn.Linear(DIM, DIM, bias=False)
        self.item_tower = nn.Linear(DIM, DIM, bias=False)

    def forward(self, histories: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
        """Each user's score for each item."""
        vectors = self.tables({"history": histories, "item": items})
        queries = nn.functional.normalize(self.user_tower(vectors["history"]))
        keys = nn.functional.normalize(self.item_tower(vectors["item"]))
        return queries @ keys.T / TEMPERATURE


def in_batch_loss(scores: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
    """The other users' items are the negatives, unless they are the same item."""
    repeats = (items[:, None] == items).fill_diagonal_(False)
    own = torch.arange(len(items))
    return nn.functional.cross_entropy(scores.masked_fill(repeats, -torch.inf), own)


def is_recalled(scores: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
    return (scores.topk(TOP).indices == items[:, None]).any(1)


def recall(job: tk.torch.Job, model: TwoTowers, data: TensorDataset) -> float:
    """The share of users whose next item is among their top ones, out of all items."""
    catalog = torch.arange(ITEMS)
    metrics = {"recall": tk.torch.Metric.mean(is_recalled)}
    scores = job.evaluate(
        model, data, lambda b: (model(b[0], catalog), b[1]), metrics, batch_size=512
    )
    return float(scores["recall"])


def main() -> None:
    train, validation = generate(16_384, seed=0), generate(4096, seed=1)
    with tk.torch.Job() as job:
        model = job.build(TwoTowers)
        optimizer = job.optimizer(model, dense=tk.Adam(lr=0.01), sparse=tk.Adagrad(lr=0.05))
        best = 0.0
        for epoch in range(1, MOST_EPOCHS + 1):
            for histories, items in job.batches(train, batch_size=256, shuffle=True):
                optimizer.zero_grad()
                loss = in_batch_loss(model(histories, items), items)
                loss.backward()  # type: ignore[no-untyped-call]
                optimizer.step()
                job.report_loss(loss)
            # All workers get the same result, replacements too, so all stop at the same epoch.
            latest = recall(job, model, validation)
            print(f"epoch {epoch}: recall {latest:.4f}", flush=True)
            if latest < best + LEAST_GAIN:
                break
            best = latest


if __name__ == "__main__":
    main()
