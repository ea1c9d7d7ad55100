"""A next-item model with tied items and padding, under Adam with clipping and a cosine schedule.

It validates inside its loop, and keeps its best weights in a file.
"""

import os
import random

import torch
from torch import nn
from torch.utils.data import DataLoader
from way import prepare, save

ITEMS, DIM = 60, 16
torch.manual_seed(0)
random.seed(0)
starts = [random.randrange(ITEMS - 1) for _ in range(400)]
sequences = [[1 + (s + 3 * i) % (ITEMS - 1) for i in range(random.randint(3, 9))] for s in starts]


def pad(batch):
    return torch.tensor([[0] * (9 - len(items)) + items for items in batch])


class NextItem(nn.Module):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(ITEMS, DIM, padding_idx=0)
        self.positions = nn.Embedding(8, DIM)
        self.dropout = nn.Dropout(0.2)
        self.gru = nn.GRU(DIM, DIM, batch_first=True)
        self.output = nn.Linear(DIM, ITEMS, bias=False)
        self.output.weight = self.items.weight

    def forward(self, items):
        inputs = self.items(items) + self.positions(torch.arange(8))
        return self.output(self.gru(self.dropout(inputs))[0])


def loss_of(model, batch):
    scores = model(batch[:, :-1]).transpose(1, 2)
    return nn.functional.cross_entropy(scores, batch[:, 1:], ignore_index=0)


def main():
    model = NextItem()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loader = DataLoader(sequences[:320], batch_size=16, shuffle=True, collate_fn=pad, num_workers=1)
    model, optimizer, loader = prepare(model, optimizer, loader)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4 * len(loader))
    best, step, path = float("inf"), 0, f"best-{os.environ.get('RANK', '')}.pt"
    for _ in range(4):
        for batch in loader:
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            scheduler.step()
            if (step := step + 1) % 7 == 0:
                model.eval()
                with torch.no_grad():
                    latest = loss_of(model, pad(sequences[320:])).item()
                model.train()
                print(f"step {step}: validation {latest:.3f}")
                if latest < best:
                    best = latest
                    torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path))
    save(model)


main()
