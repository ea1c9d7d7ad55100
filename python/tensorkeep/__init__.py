"""A parameter server for models with large embedding tables.

`tensorkeep.torch` has the PyTorch layer. It is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING

from tensorkeep import _core
from tensorkeep._bags import Bags
from tensorkeep._checkpoint import CheckpointReader, SavedTable, open_checkpoint
from tensorkeep._client import Checkpoint, Client, PendingPull, Pulled, connect
from tensorkeep._cluster import LocalCluster
from tensorkeep._credentials import Credentials
from tensorkeep._errors import (
    AuthenticationError,
    DataLossError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    RolledBackError,
    SlotTakenError,
    StateError,
    UnavailableError,
)
from tensorkeep._ids import Slot, StreamPosition
from tensorkeep._initializers import Constant, Initializer, Normal, Uniform, Zeros
from tensorkeep._model import Model, Rows
from tensorkeep._optimizers import (
    SGD,
    Adagrad,
    Adam,
    AdamW,
    Ftrl,
    Optimizer,
    RMSprop,
    RowwiseAdagrad,
)
from tensorkeep._retention import Retention
from tensorkeep._search import Neighbours
from tensorkeep._seeds import seed_unseeded
from tensorkeep._tensors import DenseTensor, EmbeddingTable

__version__: str = _core.VERSION

seed_unseeded()

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "AuthenticationError",
    "Bags",
    "Checkpoint",
    "CheckpointReader",
    "Client",
    "Constant",
    "Credentials",
    "DataLossError",
    "DenseTensor",
    "EmbeddingTable",
    "Error",
    "Ftrl",
    "Initializer",
    "InvalidArgumentError",
    "LocalCluster",
    "Model",
    "Neighbours",
    "Normal",
    "NotFoundError",
    "Optimizer",
    "PendingPull",
    "Pulled",
    "RMSprop",
    "ResourceExhaustedError",
    "Retention",
    "RolledBackError",
    "Rows",
    "RowwiseAdagrad",
    "SavedTable",
    "Slot",
    "SlotTakenError",
    "StateError",
    "StreamPosition",
    "UnavailableError",
    "Uniform",
    "Zeros",
    "connect",
    "open_checkpoint",
]

if TYPE_CHECKING:
    from tensorkeep import torch as torch
else:

    def __getattr__(name):
        if name == "torch":
            return importlib.import_module("tensorkeep.torch")
        raise AttributeError(f"module 'tensorkeep' has no attribute {name!r}")
