"""Trains a PyTorch model on Tensorkeep's shards, and loads it again to score with."""

# There are two ways in: `prepare` (_ranks/) and `Job` (_job/, with _all_reduce/). Both build on
# _model/, which builds on _tables/ and _common/. So does `load` (_loading/), which needs no job.
#
# Users' pickles of models, data sets and metrics name the modules _embedding, _files, _metrics,
# _parquet and _watch, so those keep their paths.

from torch.nn.utils import clip_grad_norm_

from tensorkeep.torch._embedding import Embedding, EmbeddingBag, EmbeddingCollection
from tensorkeep.torch._files import Files, Reader
from tensorkeep.torch._job.job import Job
from tensorkeep.torch._job.optimizer import Optimizer
from tensorkeep.torch._loading.load import last_version, load, pinned, read_state_dict
from tensorkeep.torch._metrics import Metric
from tensorkeep.torch._parquet import Parquet
from tensorkeep.torch._ranks.prepare import once, prepare

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "Files",
    "Job",
    "Metric",
    "Optimizer",
    "Parquet",
    "Reader",
    "clip_grad_norm_",
    "last_version",
    "load",
    "once",
    "pinned",
    "prepare",
    "read_state_dict",
]
