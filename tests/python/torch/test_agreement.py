"""Training through two shards agrees with training in torch alone. `pytest -s` shows how well."""

import dataclasses

import pytest
import torch
from torch import nn

import tensorkeep as tk

STEPS = 200
TOLERANCE = 1e-5

DENSE_RULES = {
    "sgd": tk.SGD(0.01, weight_decay=0.01),
    "momentum": tk.SGD(0.01, momentum=0.9, dampening=0.1),
    "nesterov": tk.SGD(0.01, momentum=0.9, nesterov=True),
    "adagrad": tk.Adagrad(0.05, lr_decay=0.01, initial_accumulator_value=0.1),
    "rmsprop": tk.RMSprop(0.01),
    "centered-rmsprop": tk.RMSprop(0.001, momentum=0.9, centered=True),
    "adam": tk.Adam(0.01, weight_decay=0.01),
    "amsgrad": tk.Adam(0.01, amsgrad=True),
    "adamw": tk.AdamW(0.01),
}
TABLE_RULES = {
    "sparse-sgd": (tk.SGD(0.01), torch.optim.SGD),
    "sparse-adagrad": (tk.Adagrad(0.05), torch.optim.Adagrad),
    "sparse-adam": (tk.Adam(0.01), torch.optim.SparseAdam),
}


def differences(left: nn.Module, right: nn.Module) -> dict[str, float]:
    theirs = right.state_dict()
    return {name: float((x - theirs[name]).abs().max()) for name, x in left.state_dict().items()}


class Tensors(nn.Module):
    """A tensor for each rule."""

    def __init__(self, *, plain: bool) -> None:
        super().__init__()
        self.dense = nn.ParameterDict({name: torch.randn(40, 25) for name in DENSE_RULES})
        self.tables = nn.ModuleDict(
            {
                name: nn.Embedding(100, 8, sparse=True) if plain else tk.torch.Embedding(name, 8)
                for name in TABLE_RULES
            }
        )

    def take(self, gradient: torch.Tensor, ids: torch.Tensor, rows: torch.Tensor) -> None:
        self.zero_grad()
        for parameter in self.dense.values():
            parameter.grad = gradient.clone()
        for table in self.tables.values():
            table(ids).backward(rows)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_each_optimizer_agrees_on_recorded_gradients(job: tk.torch.Job) -> None:
    torch.manual_seed(1)
    model, plain, trained = Tensors(plain=False), Tensors(plain=True), Tensors(plain=True)
    groups = [{"params": model.dense[k], "optimizer": rule} for k, rule in DENSE_RULES.items()]
    groups += [{"params": model.tables[k], "optimizer": r} for k, (r, _) in TABLE_RULES.items()]
    optimizer = job.optimizer(model, groups=groups)
    job.load_from(model, plain)
    references = [
        getattr(torch.optim, type(rule).__name__)([plain.dense[name]], **dataclasses.asdict(rule))
        for name, rule in DENSE_RULES.items()
    ]
    references += [
        twin(plain.tables[name].parameters(), lr=rule.lr)
        for name, (rule, twin) in TABLE_RULES.items()
    ]

    for _ in range(STEPS):
        recorded = torch.randn(40, 25), torch.randint(100, (32,)), torch.randn(32, 8)
        model.take(*recorded)
        optimizer.step()
        plain.take(*recorded)
        for reference in references:
            reference.step()

    job.save_to(model, trained)
    found = differences(trained, plain)
    print(found)
    assert job.step == STEPS
    assert max(found.values()) < TOLERANCE, found


class Smooth(nn.Module):
    def __init__(self, *, plain: bool) -> None:
        super().__init__()
        self.items = (
            nn.EmbeddingBag(200, 8, sparse=True) if plain else tk.torch.EmbeddingBag("items", 8)
        )
        self.mlp = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = self.mlp(self.items(ids)).squeeze(1)
        return nn.functional.binary_cross_entropy_with_logits(logits, labels)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("seed", range(5))
def test_a_smooth_model_agrees_end_to_end(job: tk.torch.Job, seed: int) -> None:
    """Each step averages two slots, where torch takes one batch of twice the size."""
    torch.manual_seed(seed)
    ids = torch.randint(200, (STEPS * 32, 3))
    labels = (ids[:, 0] % 2).float()
    model, plain, trained = Smooth(plain=False), Smooth(plain=True), Smooth(plain=True)
    optimizer = job.optimizer(model, dense=tk.Adam(1e-3), sparse=tk.Adagrad(0.05))
    job.once(lambda: job.load_from(model, plain))
    references = [
        torch.optim.Adam(plain.mlp.parameters(), 1e-3),
        torch.optim.Adagrad(plain.items.parameters(), 0.05),
    ]

    for batch in job.batches(torch.utils.data.TensorDataset(ids, labels), 16, batches_per_step=2):
        optimizer.zero_grad()
        model(*batch).backward()
        optimizer.step()
    for batch in zip(ids.chunk(STEPS), labels.chunk(STEPS), strict=True):
        plain.zero_grad()
        plain(*batch).backward()
        for reference in references:
            reference.step()

    job.save_to(model, trained)
    found = differences(trained, plain)
    print(max(found.values()))
    assert job.step == STEPS
    assert max(found.values()) < TOLERANCE, found
