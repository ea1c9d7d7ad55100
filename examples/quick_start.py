import torch
from torch import nn
from torch.utils.data import TensorDataset

import tensorkeep as tk

# Generated clicks: each record has 4 of 1,000 huge ids, and each id has a hidden appeal.
torch.manual_seed(0)
items = torch.randint(1000, (24_000, 4))
ids, labels = items * 10**15, (torch.randn(1000)[items].sum(1) > 0).float()
train = TensorDataset(ids[:20_000], labels[:20_000])
test = TensorDataset(ids[20_000:], labels[20_000:])


def make_model() -> nn.Module:
    table = tk.torch.EmbeddingBag("items", dim=8, initializer=tk.Normal(std=0.01))
    return nn.Sequential(table, nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1), nn.Flatten(0))


job = tk.torch.Job()
model = job.build(make_model)
optimizer = job.optimizer(model, dense=tk.Adam(lr=0.01), sparse=tk.Adagrad(lr=0.1))
criterion = nn.BCEWithLogitsLoss()

for x, y in job.batches(train, batch_size=256, epochs=3, shuffle=True):
    optimizer.zero_grad()
    loss = criterion(model(x), y)
    loss.backward()
    optimizer.step()
    job.report_loss(loss)

metrics = {"accuracy": tk.torch.Metric.mean(lambda logits, y: (logits > 0) == y)}
job.evaluate(model, test, lambda batch: (model(batch[0]), batch[1]), metrics, batch_size=1024)
