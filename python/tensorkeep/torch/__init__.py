"""Trains a PyTorch model whose tables and parameters live on Tensorkeep's shards."""

from torch.nn.utils import clip_grad_norm_

from tensorkeep.torch._embedding import Embedding, EmbeddingBag, EmbeddingCollection
from tensorkeep.torch._files import Files, Reader
from tensorkeep.torch._job import Job
from tensorkeep.torch._metrics import Metric
from tensorkeep.torch._optimizer import Optimizer
from tensorkeep.torch._ranks.prepare import once, prepare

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
    "once",
    "prepare",
]
