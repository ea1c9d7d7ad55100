"""Matrix factorization with biases, sampled negatives, accumulation and a hand-made warm-up."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from way import prepare, save

USERS, ITEMS, DIM = 300, 200, 8
torch.manual_seed(0)
negatives = np.random.default_rng(1)
data = TensorDataset(torch.randint(USERS, (1280,)), torch.randint(ITEMS, (1280,)))


class Factorization(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(USERS, DIM), nn.Embedding(ITEMS, DIM, sparse=False)
        self.item_bias = nn.Embedding(ITEMS, 1)
        self.scale = nn.Parameter(torch.ones(()))
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.xavier_normal_(parameter)

    def forward(self, users, items):
        scores = (self.users(users)[:, None] * self.items(items)).sum(-1)
        return self.scale * scores + self.item_bias(items).squeeze(-1)


model = Factorization()
optimizer = torch.optim.SGD(
    [
        {"params": model.item_bias.parameters(), "lr": 0.5},
        {"params": [model.users.weight, model.items.weight, model.scale]},
    ],
    lr=2.0,
)
rates = [group["lr"] for group in optimizer.param_groups]
loader = DataLoader(data, batch_size=16, shuffle=True)
model, optimizer, loader = prepare(model, optimizer, loader)

step = 0
for epoch in range(3):
    total = seen = 0
    for i, (users, items) in enumerate(loader):
        others = torch.from_numpy(negatives.integers(ITEMS, size=len(items)))
        scores = model(users, torch.stack([items, others], 1))
        loss = -nn.functional.logsigmoid(scores[:, 0] - scores[:, 1]).mean()
        (loss / 2).backward()
        if (i + 1) % 2 == 0:
            step += 1
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * min(1, step / 50)
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                model.scale.clamp_(max=1.05)
        total += loss.item()
        seen += 1
    print(f"epoch {epoch}: loss {total / seen:.3f}")
save(model)
