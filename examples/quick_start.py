import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tensorkeep as tk

# Generated clicks: each record has 4 of 1,000 items, and each item has a hidden appeal.
torch.manual_seed(0)
items = torch.randint(1000, (24_000, 4))
labels = (torch.randn(1000)[items].sum(1) > 0).float()
loader = DataLoader(TensorDataset(items[:20_000], labels[:20_000]), batch_size=256, shuffle=True)

table = nn.EmbeddingBag(1000, 8)
nn.init.normal_(table.weight, std=0.01)
model = nn.Sequential(table, nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1), nn.Flatten(0))
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)
criterion = nn.BCEWithLogitsLoss()

model, optimizer, loader = tk.torch.prepare(model, optimizer, loader)

for epoch in range(3):
    for x, y in loader:
        optimizer.zero_grad()
        criterion(model(x), y).backward()
        optimizer.step()
    with torch.no_grad():
        is_right = (model(items[20_000:]) > 0) == labels[20_000:]
    print(f"epoch {epoch}: accuracy {is_right.float().mean():.3f}")

torch.save(model.state_dict(), "model.pt")
