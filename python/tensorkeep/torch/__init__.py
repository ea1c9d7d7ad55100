"""Trains a PyTorch model whose tables and parameters live on Tensorkeep's shards."""

from tensorkeep.torch._embedding import Embedding, EmbeddingBag, EmbeddingCollection
from tensorkeep.torch._files import Files, Reader
from tensorkeep.torch._gradients import clip_grad_norm_
from tensorkeep.torch._job import Job
from tensorkeep.torch._metrics import Metric
from tensorkeep.torch._optimizer import Optimizer

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "Files",
    "Job",
    "Metric",
    "Optimizer",
    "Reader",
    "clip_grad_norm_",
]
