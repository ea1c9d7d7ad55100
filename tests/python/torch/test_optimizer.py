"""The optimizer in a loop of the script's own: groups, schedulers, buffers and versions."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler as lr
from torch.testing import assert_close

import tensorkeep as tk
from tensorkeep.torch import Embedding, Job

ID = torch.tensor([5])


class Counter(nn.Module):
    """Under SGD, each step adds its rate to the scalar and to the row."""

    def __init__(self) -> None:
        super().__init__()
        self.scalar = nn.Parameter(torch.zeros(()))
        self.rows = Embedding("rows", 1, initializer=tk.Zeros())

    def values(self) -> tuple[float, float]:
        return self.scalar.item(), self.rows(ID).item()

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        (-self.scalar - self.rows(ID).sum()).backward()
        optimizer.step()


def counter(job: Job, **options: Any) -> tuple[Counter, tk.torch.Optimizer]:
    model = Counter()
    return model, job.optimizer(model, **{"dense": tk.SGD(1.0), "sparse": tk.SGD(1.0), **options})


def test_a_step_is_one_push(either_job: Job) -> None:
    model, optimizer = counter(either_job)
    for _ in range(3):
        model.step(optimizer)
    assert model.values() == (3, 3)
    assert either_job.client.version() == either_job.step == 3


def test_groups_have_their_own_settings(job: Job) -> None:
    model = Counter()
    groups = [{"params": model.rows.parameters(), "lr": 4.0}]
    optimizer = job.optimizer(model, dense=tk.SGD(1.0), sparse=tk.SGD(2.0), groups=groups)
    model.step(optimizer)
    optimizer.param_groups[1]["lr"] = 0.5
    model.step(optimizer)
    assert model.values() == (1.5, 8)


def test_frozen_parameters_and_tables_stay(job: Job) -> None:
    rule = tk.SGD(1.0, weight_decay=0.5)
    model, optimizer = counter(job, dense=rule, sparse=rule)
    model.step(optimizer)
    model.rows.requires_grad_(False)
    model.step(optimizer)
    assert model.values() == (1.5, 1)
    model.requires_grad_(False).rows.requires_grad_(True)
    model.step(optimizer)
    assert model.values() == (1.5, 1.5)


def test_tied_parameters_are_stored_and_stepped_once(job: Job) -> None:
    first, second = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
    second.weight = first.weight
    nn.init.constant_(first.weight, 3)
    model = nn.Sequential(first, second)
    optimizer = job.optimizer(model, dense=tk.SGD(1.0))
    model(torch.ones(1)).backward()
    optimizer.step()
    assert list(job.client.get_model()) == ["0.weight"]
    assert second.weight.item() == 3 - 2 * 3


def test_a_refused_step_changes_nothing(either_job: Job) -> None:
    model, optimizer = counter(either_job)
    (model.scalar + model.rows(ID).sum() * torch.nan).backward()
    with pytest.raises(tk.InvalidArgumentError):
        optimizer.step()
    model.step(optimizer)
    assert model.values() == (1, 1)


def test_only_the_rate_may_change(job: Job) -> None:
    model, optimizer = counter(job, dense=tk.Adam())
    with pytest.raises(ValueError, match="cycle_momentum"):
        lr.OneCycleLR(optimizer, 0.1, total_steps=10)
    with pytest.raises(tk.StateError, match="groups are fixed"):
        optimizer.add_param_group({"params": [nn.Parameter(torch.zeros(1))]})
    optimizer.param_groups[0]["betas"] = (0.5, 0.999)
    with pytest.raises(tk.InvalidArgumentError, match="betas has changed"):
        model.step(optimizer)
    assert job.client.version() == 0


def test_a_grad_scaler_is_refused(job: Job) -> None:
    model, optimizer = counter(job)
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(model.scalar + model.rows(ID).sum()).backward()
    with pytest.raises(tk.InvalidArgumentError, match="GradScaler"):
        scaler.step(optimizer)


def test_bad_declarations_are_named(job: Job) -> None:
    shared = nn.ModuleList([Embedding("t", 1), Embedding("t", 1)])
    cases: list[tuple[nn.Module, Any, str]] = [
        (Counter(), {"dense": tk.SGD()}, "sparse="),
        (shared, {"sparse": tk.SGD(), "groups": [{"params": shared[0]}]}, "in one group"),
        (shared, {"sparse": tk.SGD(), "groups": [{"params": shared, "eps": 1}]}, "no setting"),
        (shared, {"sparse": tk.SGD(), "groups": [{"params": Counter()}]}, "not the model's"),
        (shared, {"sparse": tk.SGD(), "local_steps": 2}, "async"),
        (nn.LazyLinear(1), {"dense": tk.SGD()}, "lazy"),
    ]
    for model, options, message in cases:
        with pytest.raises(tk.InvalidArgumentError, match=message):
            job.optimizer(model, **options)


SCHEDULES: dict[str, Callable[[Any], list[lr.LRScheduler]]] = {
    "cosine": lambda o: [lr.CosineAnnealingLR(o, 9)],
    "restarts": lambda o: [lr.CosineAnnealingWarmRestarts(o, 3, 2)],
    "lambda": lambda o: [lr.LambdaLR(o, lambda step: 1 / (1 + step))],
    "one-cycle": lambda o: [lr.OneCycleLR(o, 1.0, total_steps=12, cycle_momentum=False)],
    "two": lambda o: [lr.ExponentialLR(o, 0.9), lr.MultiStepLR(o, [2, 9])],
    "chained": lambda o: [lr.ChainedScheduler([lr.ConstantLR(o), lr.ExponentialLR(o, 0.9)][::-1])],
    "nested": lambda o: [
        lr.SequentialLR(
            o, [lr.SequentialLR(o, [lr.StepLR(o, 2), lr.LinearLR(o)], [3]), lr.StepLR(o, 3)], [7]
        )
    ],
}


@pytest.mark.filterwarnings("ignore:Detected call")  # Of torch's own, on nesting.
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_latecomer_uses_the_undisturbed_rates(
    sync_cluster: tk.LocalCluster, schedule: str
) -> None:
    reference = torch.optim.SGD([torch.zeros(1)], 1.0)
    schedulers = SCHEDULES[schedule](reference)
    rates = []
    for _ in range(12):
        rates.append(reference.param_groups[0]["lr"])
        reference.step()
        for scheduler in schedulers:
            scheduler.step()

    for calls in (1, 0, 2):  # Of scheduler.step(), by each of three workers in a row.
        with Job(sync_cluster.address) as job:
            model, optimizer = counter(job, follow_schedulers=True)
            schedulers = SCHEDULES[schedule](optimizer)
            for _ in range(4):
                model.step(optimizer)
                for scheduler in schedulers * calls:
                    scheduler.step()
                assert model.values() == pytest.approx((sum(rates[: job.step]),) * 2)
                if job.step < len(rates):
                    assert optimizer.param_groups[0]["lr"] == rates[job.step]
    assert job.step == len(rates)


def test_the_scripts_calls_move_a_scheduler_and_a_latecomer_must_choose(sync_cluster) -> None:
    def script() -> tuple[float, float]:
        with Job(sync_cluster.address) as job:
            model, optimizer = counter(job)
            scheduler = lr.ExponentialLR(optimizer, 2.0)
            for calls in (0, 1, 2, 0):
                model.step(optimizer)
                for _ in range(calls):
                    scheduler.step()
            return model.values()

    assert script() == (1 + 1 + 2 + 8,) * 2
    with pytest.raises(tk.StateError, match="follow_schedulers=True"):
        script()


def test_a_later_followed_scheduler_replaces_an_earlier(job: Job) -> None:
    model, optimizer = counter(job, follow_schedulers=True)
    for factor in (2.0, 0.25):
        lr.ExponentialLR(optimizer, factor)
        model.step(optimizer)
        model.step(optimizer)
    assert model.scalar.item() == 1 + 2 + 4 + 1


class Stateful(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(2)
        self.register_buffer("wide", torch.zeros(2, 2, dtype=torch.int64))
        self.register_buffer("exact", torch.zeros((), dtype=torch.float64))
        self.register_buffer("flags", torch.zeros(2, dtype=torch.bool))
        self.register_buffer("lowest", torch.tensor([torch.inf, torch.inf]))
        self.register_buffer("scratch", torch.zeros(1), persistent=False)


def test_buffers_are_stored_exactly(sync_cluster: tk.LocalCluster, job: Job) -> None:
    model = Stateful()
    optimizer = job.optimizer(model, dense=tk.SGD(0.0))
    digest = job.client.model_digest()
    model.norm(torch.randn(8, 2))
    model.wide = torch.tensor([[-(2**63), 2**63 - 1], [2**24 + 1, -1]]).T
    model.exact = torch.tensor(1 / 3, dtype=torch.float64)
    model.flags = torch.tensor([False, True])
    model.lowest = torch.tensor([0.1, -torch.inf])
    expected = {name: values.clone() for name, values in model.state_dict().items()}
    optimizer.step()

    with Job(sync_cluster.address) as other:
        twin = Stateful()
        other.optimizer(twin, dense=tk.SGD(0.0))
    assert_close(twin.state_dict(), expected, rtol=0, atol=0)
    assert job.client.model_digest() != digest
    assert "scratch" not in job.client.get_model()


def test_a_fixed_version_shows_old_rows_and_parameters(either_job: Job) -> None:
    model, optimizer = counter(either_job)
    model.step(optimizer)
    version = either_job.client.checkpoint().version
    for _ in range(3):
        model.step(optimizer)
    with either_job.at(version):
        assert model.values() == (1, 1)
        with pytest.raises(tk.StateError, match="fixed version"):
            optimizer.step()
    assert model.values() == (4, 4)
    with pytest.raises(tk.NotFoundError), either_job.at(2):
        pass
    model.step(optimizer)
    assert model.values() == (5, 5)


def test_local_steps_see_other_workers_only_at_pulls(async_job: Job) -> None:
    model, optimizer = counter(async_job, local_steps=3)
    model.step(optimizer)
    scalar = async_job.client.dense_tensor("scalar", torch.zeros(()), tk.SGD(1.0))
    async_job.client.push({scalar: torch.tensor(-100.0)})
    seen = []
    for _ in range(4):
        model.step(optimizer)
        seen.append(model.scalar.item())
    assert seen == [2, 103, 104, 105]


def test_prefetched_rows_are_not_stale_in_sync_mode(job: Job) -> None:
    model, optimizer = counter(job)
    for step in range(1, 4):
        job.prefetch({model.rows: torch.tensor([9, 5])})
        model.step(optimizer)
        assert model.values() == (step, step)
        assert model.rows(torch.tensor([5, 10])).flatten().tolist() == [step, 0]
