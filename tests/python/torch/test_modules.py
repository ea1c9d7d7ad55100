"""The embedding modules give torch's outputs and gradients."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tensorkeep as tk
from tensorkeep.torch import Embedding, EmbeddingBag, EmbeddingCollection, Job

IDS = torch.tensor([3, 1, 3, 0, 7, 3])
OFFSETS = torch.tensor([0, 2, 2, 5])
WEIGHTS = torch.linspace(-1, 2, 6)


def check_same_step(
    job: Job, model: nn.Module, plain: nn.Module, backward: Callable[[Any], object]
) -> None:
    """`backward` returns the same for both, and leaves gradients that step both the same."""
    optimizer = job.optimizer(model, dense=tk.SGD(1.0), sparse=tk.SGD(1.0))
    job.load_from(model, plain)
    assert_close(backward(model), backward(plain))
    optimizer.step()
    torch.optim.SGD(plain.parameters(), 1.0).step()
    stepped = copy.deepcopy(plain)
    job.save_to(model, stepped)
    assert_close(stepped.state_dict(), plain.state_dict())


def square(output: Any) -> Any:
    output.square().sum().backward()
    return output.detach()


def call(arguments: tuple[torch.Tensor | None, ...], module: nn.Module) -> Any:
    return square(module(*arguments).mul_(2))


def test_embeddings_equal_torchs(job: Job) -> None:
    for padding in (None, 3):
        for ids in (IDS, IDS.view(2, 3).T, IDS.int(), IDS[0], IDS[:0]):
            check_same_step(
                job,
                Embedding("t", 4, padding_idx=padding),
                nn.Embedding(8, 4, padding_idx=padding),
                partial(call, (ids,)),
            )


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_equal_torchs(job: Job, mode: Any) -> None:
    cases: list[tuple[bool, tuple[torch.Tensor | None, ...]]] = [
        (False, (IDS, OFFSETS)),
        (False, (IDS.view(3, 2),)),
        (False, (IDS.int(), OFFSETS.int())),
        (False, (IDS[:0], OFFSETS[:1])),
        (True, (IDS, torch.tensor([0, 2, 2, 6]))),
        (True, (IDS.view(3, 2),)),
    ]
    if mode == "sum":
        cases += [(False, (IDS, OFFSETS, WEIGHTS))]
        cases += [(False, (IDS.view(3, 2), None, WEIGHTS.view(3, 2)))]
    for padding in (None, 3):
        for last, arguments in cases:
            options: Any = {"mode": mode, "include_last_offset": last, "padding_idx": padding}
            check_same_step(
                job,
                EmbeddingBag("t", 4, **options),
                nn.EmbeddingBag(8, 4, **options),
                partial(call, arguments),
            )


def test_per_sample_weights_get_gradients(job: Job) -> None:
    def backward(module: nn.Module) -> torch.Tensor | None:
        weights = WEIGHTS.clone().requires_grad_()
        square(module(IDS, OFFSETS, weights))
        return weights.grad

    plain = nn.EmbeddingBag(8, 4, mode="sum")
    check_same_step(job, EmbeddingBag("t", 4, mode="sum"), plain, backward)


def features() -> tuple[EmbeddingCollection, nn.ModuleDict]:
    """Two of the three share a table."""
    model = EmbeddingCollection(
        {"user": Embedding("u", 2), "item": Embedding("i", 4), "seen": EmbeddingBag("i", 4)}
    )
    plain = nn.ModuleDict(
        {"user": nn.Embedding(8, 2), "item": nn.Embedding(8, 4), "seen": nn.EmbeddingBag(8, 4)}
    )
    plain["seen"].weight = plain["item"].weight
    return model, plain


def look_up(model: nn.ModuleDict) -> torch.Tensor:
    inputs = {"user": (IDS[:4],), "item": (IDS[2:],), "seen": (IDS, OFFSETS)}
    if isinstance(model, EmbeddingCollection):
        return torch.cat(list(model(inputs).values()), dim=1)
    return torch.cat([model[name](*arguments) for name, arguments in inputs.items()], dim=1)


def test_features_that_share_a_table_equal_torchs(either_job: Job) -> None:
    check_same_step(either_job, *features(), lambda model: square(look_up(model)))


def test_a_collection_makes_one_round_trip(job: Job, row_pulls: list[Any]) -> None:
    model, _ = features()
    job.optimizer(model, sparse=tk.SGD())
    look_up(model)
    assert row_pulls == [[("i", "mean"), ("i", "rows"), ("u", "rows")]]


@pytest.mark.parametrize("set_to_none", [True, False])
def test_gradients_accumulate_until_zero_grad(job: Job, set_to_none: bool) -> None:
    def backward(module: nn.Module) -> None:
        square(module(IDS))
        module.zero_grad(set_to_none)
        loss = module(IDS[:3]).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        square(module(IDS[2:]))

    check_same_step(job, Embedding("t", 4), nn.Embedding(8, 4), backward)


@pytest.mark.parametrize("norm_type", [1.0, 2.0, torch.inf])
def test_clipping_covers_rows_with_duplicates_summed(job: Job, norm_type: float) -> None:
    def backward(both: Any) -> torch.Tensor:
        square(both[1](look_up(both[0])))
        ours = isinstance(both[0], EmbeddingCollection)
        clip = tk.torch.clip_grad_norm_ if ours else nn.utils.clip_grad_norm_
        return clip(both.parameters(), 0.1, norm_type)

    model, plain = (nn.ModuleList([tables, nn.Linear(10, 3)]) for tables in features())
    check_same_step(job, model, plain, backward)


def test_any_int64_is_an_id(job: Job) -> None:
    ids = {"t": torch.tensor([-(2**63), -1, 2**63 - 1])}
    model, plain, saved = Embedding("t", 4), nn.Embedding(3, 4), nn.Embedding(3, 4)
    job.optimizer(model, sparse=tk.SGD())
    job.load_from(model, plain.state_dict(), ids=ids)
    job.save_to(model, saved, ids=ids)
    assert torch.equal(model(ids["t"]), plain.weight)
    assert torch.equal(saved.weight, plain.weight)


def test_new_rows_are_standard_normal(job: Job) -> None:
    model = Embedding("t", 16)
    job.optimizer(model, sparse=tk.SGD())
    rows = model(torch.arange(4000)).detach()
    assert abs(rows.mean()) < 0.02
    assert abs(rows.std() - 1) < 0.02


def test_outputs_follow_the_modules_device_and_dtype(job: Job) -> None:
    model = EmbeddingBag("t", 4, mode="sum", padding_idx=3, initializer=tk.Zeros())
    optimizer = job.optimizer(model, sparse=tk.SGD(1.0))
    for dtype in (torch.float64, torch.bfloat16):
        output = model.to(dtype)(IDS, OFFSETS, torch.ones(6))
        assert output.dtype == dtype
        output.sum().backward()
    optimizer.step()
    assert model.table.pull([1, 3])[:, 0].tolist() == [-2, 0]
    assert model.to("meta")(IDS, OFFSETS).device.type == "meta"


def test_state_dict_holds_the_table_and_reads_it_only_to_save(job: Job, row_pulls, tmp_path):
    model = nn.Sequential(Embedding("t", 4, initializer=tk.Zeros()), nn.Linear(4, 1))
    optimizer = job.optimizer(model, dense=tk.SGD(), sparse=tk.SGD(1.0))
    assert list(model.state_dict()) == ["0.weight", "1.weight", "1.bias"]
    assert not row_pulls

    def add_one(ids):
        optimizer.zero_grad()
        (-model[0](torch.tensor(ids)).sum()).backward()
        optimizer.step()

    add_one([2])
    copied = copy.deepcopy(model.state_dict())
    torch.save(model.state_dict(), tmp_path / "model.pt")
    for state in copied, torch.load(tmp_path / "model.pt"):
        add_one([1, 2])
        model.load_state_dict(state)
        assert model[0](torch.arange(3))[:, 0].tolist() == [0, 0, 1]


def test_a_large_table_is_loaded_in_chunks(async_job: Job) -> None:
    model, plain, saved = Embedding("t", 1024), nn.Embedding(5000, 1024), nn.Embedding(5000, 1024)
    async_job.optimizer(model, sparse=tk.SGD())
    async_job.load_from(model, plain)
    async_job.save_to(model, saved)
    assert async_job.client.version() == 2
    assert torch.equal(saved.weight, plain.weight)


def test_a_twin_that_does_not_fit_changes_nothing(job: Job) -> None:
    model = nn.Sequential(Embedding("t", 4), nn.Linear(4, 1))
    job.optimizer(model, dense=tk.SGD(), sparse=tk.SGD())
    for plain, message in [
        (nn.Sequential(nn.Embedding(8, 5), nn.Linear(4, 1)), "4 columns"),
        (nn.Sequential(nn.Embedding(8, 4), nn.Linear(4, 2)), "shape"),
        (nn.Sequential(nn.Embedding(8, 4)), "only one"),
    ]:
        with pytest.raises(tk.InvalidArgumentError, match=message):
            job.load_from(model, plain)
    assert job.client.version() == 0


def test_misuse_is_named() -> None:
    with pytest.raises(tk.InvalidArgumentError, match="takes a name"):
        Embedding(1000, 4)  # type: ignore[arg-type]
    with pytest.raises(tk.StateError, match=r"job\.optimizer"):
        Embedding("t", 4)(IDS)
    with pytest.raises(tk.InvalidArgumentError, match="int64"):
        Embedding("t", 4)(WEIGHTS)
    with pytest.raises(tk.InvalidArgumentError, match="its features are"):
        features()[0]({"other": IDS})
