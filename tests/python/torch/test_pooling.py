"""EmbeddingBag reads and steps whole bags, and rows may travel and be kept in 16 bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytest
import torch
from test_modules import IDS, OFFSETS, call, check_same_step, square
from torch import nn
from torch.utils.data import TensorDataset

import tensorkeep as tk
from tensorkeep.torch import Embedding, EmbeddingBag, EmbeddingCollection, Job, Metric


@contextmanager
def started(shards: int, mode: Any, transfer: Any = "float32") -> Iterator[Job]:
    with (
        tk.LocalCluster(shards, mode, seed=3) as cluster,
        Job(cluster.address, transfer=transfer) as job,
    ):
        yield job


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("job_mode", ["sync", "async"])
def test_long_bags_equal_torchs(job_mode: str, shards: int, row_pulls: list[Any]) -> None:
    torch.manual_seed(1)
    ids = torch.randint(500, (120,))
    ids[::7] = ids[20:23] = 3
    offsets = torch.tensor([0, 0, 20, 23, 70, 120])
    cases = [(False, (ids, offsets)), (True, (ids, offsets)), (False, (ids.view(20, 6).T,))]
    with started(shards, job_mode) as job:
        for mode in ("sum", "mean"):
            for padding in (None, 3):
                for last, arguments in cases:
                    options: Any = {"include_last_offset": last, "padding_idx": padding}
                    plain = nn.EmbeddingBag(500, 8, mode=mode, **options)
                    # Small whole numbers, whose sums do not depend on the order.
                    plain.weight.data = torch.randint(-2, 3, (500, 8)).float()
                    plain.weight.data[3] = 0
                    model = EmbeddingBag("t", 8, mode=mode, **options)
                    row_pulls.clear()
                    check_same_step(job, model, plain, partial(call, arguments))
                    assert row_pulls[0] == [(model.table.name, mode)]


def test_bags_that_share_a_table_share_a_read(either_job: Job, row_pulls: list[Any]) -> None:
    modes: dict[str, Any] = {"a": "sum", "b": "mean", "c": "sum", "d": "max"}
    inputs = {"a": (IDS, OFFSETS), "b": (IDS, OFFSETS), "c": (IDS.view(2, 3),), "d": (IDS, OFFSETS)}
    model = EmbeddingCollection({k: EmbeddingBag("t", 4, mode=mode) for k, mode in modes.items()})
    plain = nn.ModuleDict({k: nn.EmbeddingBag(8, 4, mode=mode) for k, mode in modes.items()})
    for module in plain.values():
        module.weight = plain["a"].weight

    def backward(tables: Any) -> torch.Tensor:
        outputs = tables(inputs) if tables is model else {k: tables[k](*inputs[k]) for k in modes}
        return square(torch.cat(list(outputs.values())))

    check_same_step(either_job, model, plain, backward)
    assert row_pulls[0] == [("t", "mean"), ("t", "rows"), ("t", "sum")]


def test_the_last_offset_ends_the_last_bag(job: Job) -> None:
    for padding, sizes in ((None, [2, 2]), (3, [1, 1])):
        options: Any = {"include_last_offset": True, "padding_idx": padding}
        model = EmbeddingBag("t", 1, mode="sum", initializer=tk.Constant(1), **options)
        job.optimizer(model, sparse=tk.SGD())
        assert model(IDS, torch.tensor([0, 2, 4])).flatten().tolist() == sizes


def test_the_gradient_of_an_empty_bag_is_dropped(job: Job) -> None:
    def backward(module: nn.Module) -> None:
        module(IDS, OFFSETS).square().sum(1).sqrt().sum().backward()  # A NaN at 0.

    check_same_step(job, EmbeddingBag("t", 4), nn.EmbeddingBag(8, 4), backward)


def test_inputs_may_be_reused_before_the_step(job: Job) -> None:
    def backward(module: nn.Module) -> None:
        ids, offsets = IDS.clone(), OFFSETS.clone()
        square(module(ids, offsets))
        ids[:], offsets[1:] = 5, 1
        square(module(ids, offsets))

    check_same_step(job, EmbeddingBag("t", 4), nn.EmbeddingBag(8, 4), backward)


def test_bad_offsets_and_precisions_are_named(job: Job) -> None:
    for last, padding, offsets, message in [
        (False, None, None, "1-D ids without offsets"),
        (False, None, [1, 2], "start at 0"),
        (False, 3, [0, 3, 2], "never fall"),
        (False, 3, [0, 7], "not pass their 6 ids"),
        (False, None, [0.0], "must be integers"),
        (True, None, [], "end where the last bag does"),
        (True, 3, [0, 7], "end where the last bag does"),
    ]:
        model = EmbeddingBag("t", 4, include_last_offset=last, padding_idx=padding)
        job.optimizer(model, sparse=tk.SGD())
        with pytest.raises(tk.InvalidArgumentError, match=message):
            model(IDS, None if offsets is None else torch.tensor(offsets))
    with pytest.raises(tk.InvalidArgumentError, match="storage must be the string"):
        Embedding("t", 4, storage=torch.bfloat16)  # type: ignore[arg-type]
    with pytest.raises(tk.InvalidArgumentError, match="transfer must be the string"):
        Job(job.client.address, transfer="half")  # type: ignore[arg-type]


def train(job: Job, *, prefetch: bool, storage: Any = "float32") -> float:
    """Learns which of two topics a bag of 11 ids is from. Returns the accuracy."""
    torch.manual_seed(2)
    labels = torch.randint(2, (512,))
    data = TensorDataset(2 * torch.randint(300, (512, 11)) + labels[:, None], labels.float())
    model = job.build(lambda: nn.Sequential(EmbeddingBag("t", 8, storage=storage), nn.Linear(8, 1)))
    optimizer = job.optimizer(model, dense=tk.Adam(0.05), sparse=tk.Adagrad(0.5))
    inputs = (lambda batch: {model[0]: batch[0]}) if prefetch else None
    for ids, labels in job.batches(data, 16, epochs=2, prefetch=inputs):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(ids)[:, 0], labels).backward()
        optimizer.step()
    metrics = {"accuracy": Metric.mean(lambda logits, labels: (logits[:, 0] > 0) == labels)}
    scores = job.evaluate(model, data, lambda x: (model(x[0]), x[1]), metrics, batch_size=256)
    return float(scores["accuracy"])


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_neither_prefetch_nor_shards_change_a_bit(precision: str, row_pulls: list[Any]) -> None:
    digests, trips = set(), []
    for shards, prefetch in ((1, False), (2, True)):
        with started(shards, "sync", precision) as job:
            assert train(job, prefetch=prefetch, storage=precision) > 0.95
            digests.add(job.client.model_digest())
        trips.append(len(row_pulls))
        row_pulls.clear()
    assert len(digests) == 1
    assert trips == [1 + 2, 2]  # The evaluation makes two. One batch shows where the ids are.


def test_a_16_bit_job_trains_in_async_mode() -> None:
    with started(2, "async", "bfloat16") as job:
        assert train(job, prefetch=False, storage="bfloat16") > 0.95


def test_only_training_reads_rounded_rows() -> None:
    fine, ids = 1 + 2**-20, torch.tensor([[0]])
    model = nn.Sequential(EmbeddingBag("t", 1, initializer=tk.Constant(fine)))
    model.register_buffer("kept", torch.tensor(fine))
    plain = nn.Sequential(nn.EmbeddingBag(1, 1))
    plain.register_buffer("kept", torch.tensor(0.0))
    with started(1, "sync", "bfloat16") as job:
        optimizer = job.optimizer(model, sparse=tk.SGD())
        for batch in job.batches(ids, 1):
            assert model(batch).item() == 1
            optimizer.step()
        outputs: list[torch.Tensor] = []
        job.predict(model, ids, model, lambda *task: outputs.extend(task[2]), batch_size=1)
        with job.at(job.client.version()):
            outputs.append(model(ids))
        job.save_to(model, plain)
        assert [x.item() for x in (*outputs, plain[0].weight, plain.kept)] == 4 * [fine]
        assert model(ids).item() == 1
