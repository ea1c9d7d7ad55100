"""A wide table and dropout, fed by a loader with a worker."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from way import prepare, save

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(2000, 64, sparse=True), nn.Dropout(), nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
data = TensorDataset(torch.randint(2000, (1600,)))
loader = DataLoader(data, batch_size=16, shuffle=True, num_workers=1)
model, optimizer, loader = prepare(model, optimizer, loader)

for _ in range(2):
    for (ids,) in loader:
        optimizer.zero_grad()
        model(ids).square().mean().backward()
        optimizer.step()
save(model)
