"""A worker whose model and data draw from every generator. It is imported, and run as a script."""

import argparse
import json
import os
import random
import signal
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import tensorkeep as tk


class Clicks:
    def __len__(self) -> int:
        return 500

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        noise = [random.randrange(50), np.random.randint(50), int(torch.randint(50, ()))]
        return {"items": torch.tensor([100 + index % 10, *noise]), "label": torch.tensor(index % 2)}


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.items = tk.torch.EmbeddingBag("items", dim=16, mode="sum")
        self.mlp = nn.Sequential(
            nn.Linear(16, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 1)
        )

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        logits: torch.Tensor = self.mlp(self.items(batch["items"]))
        return logits.squeeze(1)


def train(job: tk.torch.Job, *, read_ahead: bool, death_mark: Path | None = None) -> dict[str, Any]:
    """The first worker to finish a minibatch of step 10 leaves `death_mark`, and is killed."""
    model = job.build(Model)
    optimizer = job.optimizer(model, dense=tk.Adam(lr=0.01), sparse=tk.Adagrad(lr=0.3))
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 30)
    options: Any = {"num_workers": 2, "prefetch": lambda batch: {model.items: batch["items"]}}
    options = options if read_ahead else {}
    for batch in job.batches(
        Clicks(), batch_size=16, epochs=3, shuffle=True, batches_per_step=4, **options
    ):
        optimizer.zero_grad()
        loss = nn.functional.binary_cross_entropy_with_logits(model(batch), batch["label"].float())
        loss.backward()  # type: ignore[no-untyped-call]
        tk.torch.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        job.report_loss(loss)
        if death_mark and job.step == 10 and not death_mark.exists():
            death_mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
    accuracy = tk.torch.Metric.mean(lambda logits, labels: (logits > 0) == labels)
    scores = job.evaluate(
        model, Clicks(), lambda x: (model(x), x["label"]), {"accuracy": accuracy}, batch_size=32
    )
    return {"digest": job.client.model_digest(), "step": job.step, **scores}


def step_by_rank(job: tk.torch.Job) -> float:
    """Three steps of the script's own, in each of which rank r adds r + 1 to a row."""
    rows = tk.torch.Embedding("by-rank", 1, initializer=tk.Zeros())
    optimizer = job.optimizer(rows, sparse=tk.SGD(1.0))
    for _ in range(3):
        optimizer.zero_grad()
        (-rows(torch.tensor(0)) * (int(os.environ["RANK"]) + 1)).backward()
        optimizer.step()
    return float(rows(torch.tensor(0)).item())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("output", type=Path)
    parser.add_argument("--die", action="store_true")
    flags = parser.parse_args()
    job = tk.torch.Job()
    death_mark = flags.output / "died" if flags.die else None
    result = train(job, read_ahead=os.environ.get("RANK") == "1", death_mark=death_mark)
    job.once(lambda: (flags.output / f"once-{os.getpid()}").touch())
    if "RANK" in os.environ:
        result["by_rank"] = step_by_rank(job)
    (flags.output / f"result-{os.getpid()}").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
