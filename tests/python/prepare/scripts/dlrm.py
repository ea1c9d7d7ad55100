"""TorchRec's stock DLRM, with jagged features of which two share a table."""

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM
from way import prepare, save

FEATURES = ["user", "item", "seen"]
torch.manual_seed(0)
records = [
    (torch.randn(4), [torch.randint(100, (int(n),)) for n in torch.randint(3, (3,))], float(i % 2))
    for i in range(512)
]


def collate(batch):
    dense, sparse, labels = zip(*batch, strict=True)
    bags = [bags[feature] for feature in range(len(FEATURES)) for bags in sparse]
    lengths = torch.tensor([len(bag) for bag in bags])
    jagged = KeyedJaggedTensor.from_lengths_sync(FEATURES, torch.cat(bags), lengths)
    return torch.stack(dense), jagged, torch.tensor(labels)


tables = [
    EmbeddingBagConfig(name="users", embedding_dim=8, num_embeddings=100, feature_names=["user"]),
    EmbeddingBagConfig(
        name="goods", embedding_dim=8, num_embeddings=100, feature_names=FEATURES[1:]
    ),
]
model = DLRM(EmbeddingBagCollection(tables), 4, [16, 8], [16, 1])
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.02, initial_accumulator_value=0.01)
loader = DataLoader(records, batch_size=16, shuffle=True, collate_fn=collate)
model, optimizer, loader = prepare(model, optimizer, loader)

for epoch in range(3):
    for dense, sparse, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(model(dense, sparse)[:, 0], labels)
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
save(model)
