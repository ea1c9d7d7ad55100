"""The example's DeepFM through `Job`: with evaluation, prediction, an export and all-reduce."""

import argparse
import functools
import hashlib
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch
from deepfm import WIDTH, DeepFM, read_adult
from torch import nn
from torch.utils.data import TensorDataset

import tensorkeep as tk

BATCH_SIZE = 256
BATCHES_PER_STEP = 4
METRICS = {"auc": tk.torch.Metric.auc(), "logloss": tk.torch.Metric.log_loss()}


def dense_hash(model: nn.Module) -> str:
    """Of this worker's parameters and buffers. All workers start a step with the same."""
    values = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
    return hashlib.blake2b(values, digest_size=8).hexdigest()


def train(
    job: tk.torch.Job,
    model: DeepFM,
    optimizer: tk.torch.Optimizer,
    data: TensorDataset,
    epochs: int,
) -> None:
    steps = epochs * math.ceil(len(data) / (BATCH_SIZE * BATCHES_PER_STEP))
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps)
    criterion = nn.BCEWithLogitsLoss()
    print(f"training to step {steps}", flush=True)
    printed = None
    for ids, labels in job.batches(
        data, BATCH_SIZE, epochs=epochs, shuffle=True, batches_per_step=BATCHES_PER_STEP
    ):
        if job.step % 5 == 0 and job.step != printed:
            print(f"step {job.step}: dense state {dense_hash(model.deep)}", flush=True)
            printed = job.step
        optimizer.zero_grad()
        loss = criterion(model(ids), labels)
        loss.backward()
        optimizer.step()
        scheduler.step()
        job.report_loss(loss)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write `path`. A task may die halfway or run twice, and must leave a whole file."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        yield (draft := Path(folder, path.name))
        draft.replace(path)


def save_scores(
    folder: Path, key: str, indices: npt.NDArray[np.int64], scores: list[torch.Tensor]
) -> None:
    with replacing(folder / f"scores-{key}.npz") as draft:
        np.savez(draft, indices=indices, scores=torch.cat(scores).numpy())


def save_twin(job: tk.torch.Job, model: DeepFM, ids: torch.Tensor, path: Path) -> None:
    """Saves a model that needs only torch. Its row i is that of `ids[i]`."""
    twin = DeepFM(nn.Embedding(len(ids), WIDTH))
    job.save_to(model, twin, ids={"features": ids})
    with replacing(path) as draft:
        torch.save({"ids": ids, "state_dict": twin.state_dict()}, draft)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="adult.data")
    parser.add_argument("test", type=Path, help="adult.test")
    parser.add_argument("--output", type=Path, required=True, help="a folder for scores and model")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--all-reduce", choices=["gloo"], help="keep dense state on the workers")
    args = parser.parse_args()
    train_data, test_data = read_adult(args.train), read_adult(args.test)
    args.output.mkdir(parents=True, exist_ok=True)

    with tk.torch.Job() as job:
        features = tk.torch.Embedding("features", WIDTH, initializer=tk.Normal(std=0.01))
        model = job.build(DeepFM, features)
        optimizer = job.optimizer(
            model, dense=tk.Adam(lr=3e-3), sparse=tk.Adagrad(lr=0.05), all_reduce=args.all_reduce
        )
        train(job, model, optimizer, train_data, args.epochs)
        job.evaluate(model, test_data, lambda b: (model(b[0]), b[1]), METRICS, batch_size=2048)
        sink = functools.partial(save_scores, args.output)
        job.predict(model, test_data, lambda b: model(b[0]).sigmoid(), sink, batch_size=2048)
        trained_ids = torch.unique(train_data.tensors[0])
        job.once(lambda: save_twin(job, model, trained_ids, args.output / "deepfm.pt"))


if __name__ == "__main__":
    main()
