"""Runs PyTorch Lightning's `Trainer` on a job: `Trainer(strategy=Strategy())`."""

from __future__ import annotations

from typing import Any

import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_only

from tensorkeep._errors import StateError
from tensorkeep.torch._ranks.prepare import prepare, this_rank


class Strategy(SingleDeviceStrategy):  # type: ignore[misc]
    """Every rank validates on all of the data, so no metric needs reducing. Rank 0 writes files."""

    def __init__(self, device: torch.device | str = "cpu") -> None:
        super().__init__(device)
        self.global_rank = rank_zero_only.rank = this_rank().number

    @property
    def is_global_zero(self) -> bool:
        return this_rank().number == 0

    def setup_optimizers(self, trainer: Any) -> None:
        super().setup_optimizers(trainer)
        prepare(self.lightning_module, *self.optimizers)

    def process_dataloader(self, dataloader: object) -> object:
        return prepare(dataloader) if self.lightning_module.trainer.training else dataloader

    def load_checkpoint(self, *args: Any, **kwargs: Any) -> Any:
        if this_rank().count > 1:
            raise StateError(
                "only rank 0 has Lightning's checkpoints. Pass the model, as trainer.test(model), "
                "or load the file in another script; the same command resumes the job by itself"
            )
        return super().load_checkpoint(*args, **kwargs)
