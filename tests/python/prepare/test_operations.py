"""Whatever is done to a table's parameter or its gradient equals torch's result, or raises."""

import copy
import io
import os
import random

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tensorkeep as tk
from tensorkeep.torch._tables import table

ROWS, DIM = 12, 4
SEEDS = range(int(os.environ.get("TENSORKEEP_PROPERTY_SEEDS", "60")))


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1))


def saved(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


READS = [
    lambda x: x.sum(),
    lambda x: x.mean(),
    lambda x: x.norm(),
    lambda x: x.norm(1),
    lambda x: x.norm(torch.inf),
    lambda x: x.norm(-torch.inf),
    lambda x: x.norm(dim=1),
    lambda x: x.data.norm(2).item(),
    lambda x: x.abs().max(),
    lambda x: (x - 9).max(),
    lambda x: (x + 1).sum(),
    lambda x: x.min(),
    lambda x: x.square().sum(),
    lambda x: x.isfinite().all(),
    lambda x: x.isnan().any(),
    lambda x: (x > 0).sum(),
    lambda x: x.count_nonzero(),
    lambda x: x.sum(0),
    lambda x: x.std(),
    lambda x: x[3],
    lambda x: x[2:5],
    lambda x: x[torch.tensor([1, -1, 1])].sum(1),
    lambda x: x.T @ noise(ROWS, 2),
    lambda x: torch.cat([x.flatten(), noise(2)]),
    lambda x: (x * noise(DIM)).norm(),
    lambda x: (x * noise(ROWS, 1)).norm(),
    lambda x: (x * x + x).sum(),
    lambda x: x.double().sum(),
    lambda x: x.exp().sum(),
    lambda x: x.detach().numpy().sum(),
    lambda x: x.tolist(),
    lambda x: copy.deepcopy(x.detach()).sum(),
    lambda x: saved(x.detach()),
    lambda x: (x.shape, x.numel(), x.dim(), len(x), x.dtype == torch.float32),
]
WRITES = [
    lambda x: x.mul_(0.5),
    lambda x: x.div_(torch.tensor(3.0)),
    lambda x: x.add_(0.25),
    lambda x: x.add_(x, alpha=0.5),
    lambda x: x.add_(noise(ROWS, DIM)),
    lambda x: x.mul_(noise(DIM)),
    lambda x: x.clamp_(-0.3, 0.3),
    lambda x: x.clamp_(min=0.1),
    lambda x: x.zero_(),
    lambda x: x.data.zero_(),
    lambda x: x.data.mul_(2),
    lambda x: x.detach().neg_(),
    lambda x: x.fill_(0.5),
    lambda x: x.copy_(noise(ROWS, DIM)),
    lambda x: x.copy_(x.sign()),
    lambda x: x[0].zero_(),
    lambda x: x.T[1].add_(1),
    lambda x: x.__setitem__(slice(2, 4), 0),
    lambda x: x.masked_fill_(x > 0.2, 0),
    lambda x: x.renorm_(2, 0, 1.0),
    lambda x: x.nan_to_num_(),
    lambda x: x.detach().numpy().__imul__(2),
    lambda x: setattr(x, "data", x.data * 0.9),
    lambda x: torch.mul(x, 0.5, out=x),
    lambda x: nn.init.constant_(x, 0.1),
]
NEW_GRADIENTS = [
    lambda g: g / 8,
    lambda g: g.clone(),
    lambda g: g + g,
    lambda g: g.sign(),
    lambda g: g / (g.norm() + 1),
    lambda g: torch.zeros_like(g),
    lambda g: torch.ones_like(g),
    lambda g: g + noise(ROWS, DIM),
    lambda g: None,
]


def actions(choose):
    """Each takes a module and its optimizer, and returns what is to be compared."""
    ids = torch.tensor([choose(range(ROWS)) for _ in range(5)])
    read, write, replace = choose(READS), choose(WRITES), choose(NEW_GRADIENTS)

    def loss(m):
        return (m(ids) * noise(5, DIM)).tanh().sum()

    def with_gradient(action):
        return lambda m, o: None if m.weight.grad is None else action(m)

    def unrecorded(x):
        with torch.no_grad():
            write(x)

    def hooked(m, o):
        with m.weight.register_hook(lambda g: g.clamp(-0.1, 0.1)):
            loss(m).backward()

    def through_the_weight(m, o):
        result = read(m.weight)
        if isinstance(result, torch.Tensor) and result.requires_grad and result.grad_fn:
            (result.tanh().sum() + loss(m)).backward()

    return [
        *3 * [lambda m, o: loss(m).backward(), lambda m, o: o.step()],
        *2 * [with_gradient(lambda m: read(m.weight.grad))],
        *2 * [with_gradient(lambda m: unrecorded(m.weight.grad))],
        with_gradient(lambda m: setattr(m.weight, "grad", replace(m.weight.grad))),
        lambda m, o: read(m.weight.detach()),
        lambda m, o: unrecorded(m.weight),
        lambda m, o: torch.autograd.grad(loss(m), m.weight)[0].square().sum(),
        lambda m, o: nn.utils.clip_grad_norm_(m.parameters(), 0.3),
        with_gradient(lambda m: nn.utils.clip_grad_value_(m.parameters(), 0.1)),
        lambda m, o: o.zero_grad(),
        lambda m, o: m.zero_grad(set_to_none=False),
        lambda m, o: m.load_state_dict(copy.deepcopy(m.state_dict())) and None,
        hooked,
        through_the_weight,
    ]


def plain(result):
    return result.detach() * 1 if isinstance(result, torch.Tensor) else result


def twins(*, fits):
    """Unless it `fits`, the table is one that no worker may hold."""
    twin = nn.Embedding(ROWS, DIM, padding_idx=2)
    ours = copy.deepcopy(twin)
    made = [
        (m, torch.optim.Adagrad(m.parameters(), 0.1, initial_accumulator_value=1))
        for m in (ours, twin)
    ]
    tk.torch.prepare(*made[0])
    ours(torch.tensor(0))
    ours.weight.table.fits = fits
    return made


@pytest.mark.parametrize("fits", [True, False], ids=["small", "too large for a worker"])
def test_random_operations_equal_torchs_or_raise(embedded, fits):
    compared = refused = 0
    for seed in SEEDS:
        torch.manual_seed(seed)
        choose = random.Random(seed).choice
        ours, twin = twins(fits=fits)
        for number in range(25):
            action = choose(actions(choose))
            try:
                result = plain(action(*ours))
                result = result.tolist() if isinstance(result, torch.Tensor) else result
            except tk.StateError as error:
                assert not fits and "'weight" in str(error), (seed, number)
                refused += 1
                break
            expected = plain(action(*twin))
            expected = expected.tolist() if isinstance(expected, torch.Tensor) else expected
            where = f"seed {seed}, action {number}"
            assert_close(result, expected, rtol=1e-4, atol=1e-4, equal_nan=True, msg=where)
            rows = [module(torch.arange(ROWS)).detach() for module, _ in (ours, twin)]
            assert_close(*rows, rtol=1e-4, atol=1e-4, equal_nan=True, msg=where)
            compared += 1
    assert compared > 3 * len(SEEDS)
    assert (refused == 0) == fits


def test_a_view_of_the_weight_follows_the_training(embedded):
    (ours, optimizer), _ = twins(fits=True)
    view = ours.weight.detach().numpy()
    before = view.copy()
    ours(torch.tensor([1])).sum().backward()
    optimizer.step()
    assert (view != before).any(1).nonzero()[0].tolist() == [1]
    assert ours.weight.table.held is not None
    del view
    optimizer.step()
    assert ours.weight.table.held is None


def test_a_view_of_the_initial_values_follows_too(embedded):
    model = nn.Embedding(2, 1, _weight=torch.zeros(2, 1))
    model, optimizer = tk.torch.prepare(model, torch.optim.SGD(model.parameters(), lr=1))
    view = model.weight.data[1]
    model(torch.tensor(1)).backward()
    optimizer.step()
    assert view.item() == -1


def test_a_meta_table_is_never_held(embedded, monkeypatch):
    monkeypatch.setattr(table.Table, "whole", None)
    model = nn.Embedding(10**12, 16, padding_idx=0, device="meta")
    model, optimizer = tk.torch.prepare(model, torch.optim.Adagrad(model.parameters(), lr=1))
    ids = torch.tensor([0, 10**12 - 1])
    before = model(ids).detach()
    best = copy.deepcopy(model.state_dict())
    model(ids).sum().backward()
    assert nn.utils.clip_grad_norm_(model.parameters(), 1) == 4
    optimizer.step()
    assert_close(model(ids).detach(), torch.stack([torch.zeros(16), before[1] - 1]))
    model.load_state_dict(best)
    assert torch.equal(model(ids), before)
    with pytest.raises(tk.StateError, match="'weight.*too large for a worker"):
        model.weight.sum()
    with pytest.raises(IndexError):
        model(ids + 1)
