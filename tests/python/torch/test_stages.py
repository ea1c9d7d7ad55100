"""Batches, evaluation, prediction and one-worker tasks, with the workers in this process."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler as lr

import tensorkeep as tk
from tensorkeep.torch import Embedding, Files, Job, Metric


class Tally(nn.Module):
    """Under SGD at rate 1, a step adds one to the row of each id."""

    def __init__(self, job: Job, **options: Any) -> None:
        super().__init__()
        self.rows = Embedding("rows", 1, initializer=tk.Zeros())
        self.register_buffer("last", torch.tensor(-1))
        self.optimizer = job.optimizer(self, sparse=tk.SGD(1.0), **options)

    def add(self, ids: torch.Tensor) -> None:
        self.last = ids[-1].clone()
        (-self.rows(ids).sum()).backward()

    def step(self, ids: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        self.add(ids)
        self.optimizer.step()

    def counts(self, size: int) -> list[float]:
        counts: list[float] = self.rows(torch.arange(size)).flatten().tolist()
        return counts


@pytest.mark.parametrize("shuffle", [False, True, "tasks"])
def test_each_record_trains_once_an_epoch(either_job: Job, shuffle: Any) -> None:
    job, model = either_job, Tally(either_job)
    seen: list[torch.Tensor] = []
    options: Any = {"batches_per_step": 1, "batches_per_task": 2, "shuffle": shuffle}
    for batch in job.batches(range(50), 4, epochs=2, **options):
        assert batch.tolist() == job.minibatch.indices.tolist()
        assert job.step == len(seen)
        model.step(batch)
        job.report_loss(torch.ones((), requires_grad=True))
        seen.append(batch)
    assert model.counts(51) == [2] * 50 + [0]
    assert (torch.cat(seen).tolist() == 2 * list(range(50))) == (not shuffle)
    assert job.step == 26


def test_a_batch_keeps_its_identity_through_read_ahead(either_job: Job) -> None:
    job, model = either_job, Tally(either_job)
    for batch in job.batches(range(60), 4, shuffle=True, batches_per_step=1, num_workers=2):
        assert batch.tolist() == job.minibatch.indices.tolist()
        model.step(batch)
    assert model.counts(60) == [1] * 60


def test_an_inherited_client_fails_clearly_in_a_loader_worker(job: Job) -> None:
    model = Tally(job)
    with pytest.raises(tk.StateError, match="fork"):
        next(job.batches(range(4), 4, collate_fn=model.rows.table.pull, num_workers=1))


def test_a_skipped_step_closes_its_place_and_keeps_its_gradients(either_job: Job) -> None:
    job, model = either_job, Tally(either_job)
    for batch in job.batches(range(12), 2, batches_per_step=3):
        model.add(batch)
        if job.minibatch.index % 3 == 2:
            model.optimizer.step()
            model.optimizer.zero_grad()
    assert model.counts(12) == [1] * 12
    assert job.client.version() == (2 if job.client.mode == "sync" else 6)


def test_the_last_slots_buffer_wins(job: Job) -> None:
    model, seen = Tally(job), []
    for batch in job.batches(range(6), 1, batches_per_step=3):
        seen.append(int(model.last))
        model.step(batch)
    assert [*seen, int(model.last)] == [-1, -1, -1, 2, 2, 2, 5]


def test_prefetched_rows_are_those_of_the_batchs_step(job: Job, row_pulls: list[Any]) -> None:
    model = Tally(job)
    for batch in job.batches([7] * 10, 1, batches_per_step=2, prefetch=lambda x: {model.rows: x}):
        assert model.rows(batch).item() == job.step
        model.step(batch)
    assert job.step == 5
    assert not row_pulls


def test_each_minibatch_has_its_own_random_numbers(job: Job) -> None:
    draws = []
    for _ in job.batches(range(3), 1, epochs=2):
        draws.append((torch.rand(()).item(), np.random.rand(), random.random()))
    assert [len(set(generator)) for generator in zip(*draws, strict=True)] == [6, 6, 6]


def test_stop_ends_training_early(either_job: Job) -> None:
    job, model, trained = either_job, Tally(either_job), 0
    for batch in job.batches(range(1000), 1, batches_per_step=1, batches_per_task=4):
        model.step(batch)
        trained += 1
        if job.step == 5:
            job.stop()
    assert 6 <= trained <= 8
    assert job.step == trained == sum(model.counts(1000))


def test_the_script_goes_on_after_a_break(either_job: Job) -> None:
    job, model = either_job, Tally(either_job)
    for batch in job.batches(range(1000), 1, batches_per_step=1):
        model.step(batch)
        if job.step == 2:
            break
    for batch in job.batches(range(2), 1, batches_per_step=1):
        model.step(batch)
    assert model.counts(5) == [2, 2, 1, 0, 0]


def test_closing_after_an_error_does_not_end_the_training(sync_cluster: tk.LocalCluster) -> None:
    def train(fails: bool) -> int:
        job = Job(sync_cluster.address)
        try:
            taken = 0
            for _ in job.batches(range(40), 1):
                taken += 1 // (not fails)
            return taken
        finally:
            job.close()

    with pytest.raises(ZeroDivisionError):
        train(fails=True)
    assert train(fails=False) == 40


def test_drop_last_leaves_other_records_out_each_epoch(job: Job) -> None:
    batches = list(job.batches(range(10), 3, epochs=5, shuffle=True, drop_last=True))
    assert [len(batch) for batch in batches] == [3] * 15
    assert len(torch.cat(batches).unique()) == 10


def test_a_replacement_does_not_load_again(sync_cluster: tk.LocalCluster) -> None:
    for value in (1.0, 2.0):
        with Job(sync_cluster.address) as job:
            rows = tk.torch.Embedding("rows", 1)
            job.optimizer(rows, sparse=tk.SGD())
            job.load_from(rows, nn.Embedding.from_pretrained(torch.tensor([[value]])))
            assert rows(torch.tensor(0)).item() == 1


def test_a_minibatch_that_others_have_done_is_dropped(job: Job) -> None:
    model, steps = Tally(job), []
    for batch in job.batches(range(6), 1, batches_per_step=1):
        steps.append(job.step)
        if job.step == 0:
            for step in range(4):
                job.client.push(id=tk.Slot(step, records=0, minibatch=True))
        model.step(batch)
    assert steps[0] == 0
    assert 1 not in steps
    assert model.counts(6) == [0, 0, 0, 0, 1, 1]


def test_a_push_that_takes_a_minibatchs_step_is_an_error(job: Job) -> None:
    model = Tally(job)
    batch = next(batches := job.batches(range(2), 1))
    job.client.push()
    with pytest.raises(tk.SlotTakenError):
        model.step(batch)
    batches.close()


def test_a_stage_inside_a_loop_and_a_second_step_are_refused(job: Job) -> None:
    model = Tally(job)
    for batch in job.batches(range(1), 1):
        model.step(batch)
        with pytest.raises(tk.StateError, match="one optimizer step"):
            model.step(batch)
        with pytest.raises(tk.StateError, match="after the loop"):
            job.once(print)
    with pytest.raises(tk.StateError, match="inside a loop"):
        job.stop()
    with pytest.raises(tk.InvalidArgumentError, match="map-style"):
        next(job.batches(torch.utils.data.DataLoader([1]), 1))  # type: ignore[arg-type]


def test_evaluation_sums_each_outputs_metrics(either_job: Job) -> None:
    model = nn.Sequential(nn.Dropout(), nn.Dropout().eval())

    def outputs(batch: torch.Tensor) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        assert not torch.is_grad_enabled()
        return {"same": model(batch.float()), "parity": batch % 2}, batch

    error = Metric.mean(lambda output, label: (output - label).abs())
    counts = Metric(lambda output, _: output.bincount(minlength=2), lambda total: total.tolist())
    metrics = {"same": {"error": error}, "parity": {"error": error, "counts": counts}}
    scores = either_job.evaluate(
        model, range(11), outputs, metrics, batch_size=2, batches_per_task=2
    )
    assert scores == {"same/error": 0, "parity/error": 50 / 11, "parity/counts": [6, 5]}
    assert [module.training for module in model] == [True, False]


def test_prediction_gives_each_task_to_the_sink(either_job: Job) -> None:
    written = {}

    def sink(key: str, indices: Any, outputs: list[torch.Tensor]) -> None:
        written[key] = indices.tolist(), torch.cat(outputs).tolist()

    either_job.predict(nn.Identity(), range(7), torch.neg, sink, batch_size=2, batches_per_task=2)
    assert [written[key] for key in sorted(written)] == [
        ([0, 1, 2, 3], [0, -1, -2, -3]),
        ([4, 5, 6], [-4, -5, -6]),
    ]


def test_a_replacement_passes_through_finished_stages(sync_cluster: tk.LocalCluster) -> None:
    def script() -> tuple[int, list[Any]]:
        work, results = 0, []
        with Job(sync_cluster.address) as job:
            model = Tally(job, follow_schedulers=True)
            job.once(lambda: job.load_from(model.rows, nn.Embedding(4, 1)))
            lr.ExponentialLR(model.optimizer, 0.5)
            plateau = lr.ReduceLROnPlateau(model.optimizer, factor=0.25, patience=0)
            for _ in range(2):
                for batch in job.batches(range(8), 1, batches_per_step=4):
                    model.step(batch)
                    work += 1
                metrics = {"mean": Metric.mean(lambda output, _: output)}
                scores = job.evaluate(
                    model, range(8), lambda x: (model.rows(x), x), metrics, batch_size=4
                )
                plateau.step(scores["mean"])
                results.append((job.step, scores, model.optimizer.param_groups[0]["lr"]))
            return work, [*results, model.counts(8), torch.rand(())]

    (work, results), (no_work, same_results) = script(), script()
    assert (work, no_work) == (16, 0)
    assert results == same_results
    assert [(step, rate) for step, _, rate in results[:2]] == [(2, 0.5**2), (4, 0.5**4 * 0.25)]


def test_steps_of_the_scripts_own_count_across_stages(either_job: Job) -> None:
    job, model = either_job, Tally(either_job, follow_schedulers=True)
    lr.ExponentialLR(model.optimizer, 0.5)
    model.step(torch.tensor([0]))
    job.once(lambda: job.client.push())
    for batch in job.batches([0], 1):
        model.step(batch)
    model.step(torch.tensor([0]))
    assert job.step == 3
    assert model.counts(1) == [1 + 0.5 + 0.25]


@pytest.mark.parametrize("follow", [True, False])
def test_a_scheduler_for_epochs_has_to_be_declared(job: Job, follow: bool, recwarn: Any) -> None:
    model = Tally(job, follow_schedulers=follow)
    scheduler = lr.ExponentialLR(model.optimizer, 0.5)
    for batch in job.batches(range(3), 1, batches_per_step=1):
        model.step(batch)
    scheduler.step()
    assert scheduler.get_last_lr() == [0.5**3 if follow else 0.5]
    assert any("follow_schedulers" in str(warning.message) for warning in recwarn) == follow


@pytest.mark.parametrize("batches_per_step", [1, 2])
def test_schedulers_move_as_the_script_calls_them(job: Job, batches_per_step: int) -> None:
    model = Tally(job)
    by_step, by_epoch = (lr.ExponentialLR(model.optimizer, factor) for factor in (2.0, 0.125))
    for _ in range(2):
        for batch in job.batches([0] * 2 * batches_per_step, 1, batches_per_step=batches_per_step):
            model.step(batch)
            by_step.step()
        by_epoch.step()
    assert model.counts(1) == [1 + 2 + 0.5 + 1]


def test_a_change_in_place_goes_with_its_step_or_is_an_error(job: Job) -> None:
    model = nn.Linear(1, 1, bias=False)
    optimizer = job.optimizer(model, dense=tk.SGD(1.0))
    nn.init.constant_(model.weight, 10)
    for _ in job.batches(range(3), 1):
        optimizer.zero_grad()
        (-model.weight.sum()).backward()
        optimizer.step()
        model.weight.data.mul_(2)
    assert model.weight.item() == (((10 + 1) * 2 + 1) * 2 + 1) * 2
    with pytest.raises(tk.StateError, match="changed in place"):
        [model.weight.data.mul_(2) for _ in job.batches(range(4), 1, batches_per_step=2)]


def test_evaluation_and_prediction_follow_at(job: Job) -> None:
    model, seen = Tally(job), []
    model.step(torch.tensor([0]))
    first = job.client.checkpoint().version
    model.step(torch.tensor([0]))
    metrics = {"row": Metric.mean(lambda output, _: output)}
    with job.at(first):
        scores = job.evaluate(model, [0], lambda x: (model.rows(x), x), metrics, batch_size=1)
        job.predict(model, [0], model.rows, lambda *task: seen.extend(task[2]), batch_size=1)
    assert (scores["row"], seen[0].item(), model.counts(1)) == (1, 1, [2])


def test_a_new_run_of_this_process_ends_a_loop_that_failed(sync_cluster: tk.LocalCluster) -> None:
    failed = Job(sync_cluster.address)
    with pytest.raises(ZeroDivisionError):
        [1 / 0 for _ in failed.batches(range(40), 1)]
    with Job(sync_cluster.address, run="next") as job:
        assert len(list(job.batches(range(3), 1))) == 3
    failed.close()


class Lines:
    def count(self, path: str) -> int:
        return len(Path(path).read_text().split())

    def read(self, path: str, start: int, stop: int) -> list[int]:
        return [int(line) for line in Path(path).read_text().split()[start:stop]]


def test_files_are_read_in_ranges_across_their_ends(async_job: Job, tmp_path: Path) -> None:
    paths = [tmp_path / name for name in "abc"]
    for path, records in zip(paths, [range(7), range(0), range(7, 30)], strict=True):
        path.write_text("\n".join(map(str, records)))
    files = Files(paths, Lines())
    batches = [x.tolist() for x in async_job.batches(files, 4, shuffle=True, batches_per_task=1)]
    assert batches != sorted(batches)
    assert sorted(batches) == [list(range(i, min(i + 4, 30))) for i in range(0, 30, 4)]
    assert files.__getitems__([29, 6, 7, 0]) == [29, 6, 7, 0]
    paths[0].write_text("0")
    with pytest.raises(tk.InvalidArgumentError, match="gave 0 records"):
        files[3]
