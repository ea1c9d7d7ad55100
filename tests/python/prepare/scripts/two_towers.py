"""Two towers with a shared table, two optimizers, early stopping and the best epoch restored."""

import copy

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split
from way import prepare, save

ITEMS, DIM = 200, 16
torch.manual_seed(0)
topics = torch.randint(10, (1280, 1))
picks = torch.where(
    torch.rand(1280, 6) < 0.8,
    20 * topics + torch.randint(20, (1280, 6)),
    torch.randint(ITEMS, (1280, 6)),
)
train, validation = random_split(TensorDataset(picks[:, 1:], picks[:, 0]), [1024, 256])


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.history = nn.EmbeddingBag(ITEMS, DIM, sparse=True)
        self.items = nn.Embedding(ITEMS, DIM, sparse=True)
        self.history.weight = self.items.weight
        nn.init.normal_(self.items.weight, std=0.1)
        self.user = nn.Sequential(
            nn.Linear(DIM, DIM, bias=False), nn.BatchNorm1d(DIM), nn.Tanh(), nn.Dropout(0.1)
        )

    def forward(self, history, items):
        return self.user(self.history(history)) @ self.items(items).T


@torch.no_grad()
def validation_loss():
    model.eval()
    total = 0.0
    for history, items in validation_loader:
        scores = model.user(model.history(history)) @ model.items.weight.T
        total += nn.functional.cross_entropy(scores, items).item()
    return total / len(validation_loader)


model = TwoTowers()
sparse = torch.optim.SparseAdam([model.items.weight], lr=0.03)
dense = torch.optim.AdamW(model.user.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.StepLR(sparse, 2, 0.8)
loader = DataLoader(train, batch_size=32, shuffle=True)
validation_loader = DataLoader(validation, batch_size=100)
loader, sparse, model, dense, validation_loader = prepare(
    loader, sparse, model, dense, validation_loader
)
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(dense, patience=0)

best, best_state, patience = validation_loss(), None, 2
for epoch in range(30):
    model.train()
    for history, items in loader:
        sparse.zero_grad()
        dense.zero_grad()
        nn.functional.cross_entropy(model(history, items), torch.arange(len(items))).backward()
        sparse.step()
        dense.step()
    scheduler.step()
    latest = validation_loss()
    plateau.step(latest)
    print(f"epoch {epoch}: validation {latest:.3f}")
    if latest < best:
        best, best_state = latest, copy.deepcopy(model.state_dict())
    elif (patience := patience - 1) == 0:
        break
assert patience == 0
model.load_state_dict(best_state)
assert abs(validation_loss() - best) < 1e-6
save(model)
