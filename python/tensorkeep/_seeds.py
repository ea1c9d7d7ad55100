"""Seeds the global generators that a launched script leaves unseeded, alike on every worker.

So a `random_split` before the first loop gives each the same split. A script's own seeds win.
"""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import os
import random
import sys
from collections.abc import Sequence
from types import ModuleType

import numpy as np

# The first word of NumPy's state, if the system has seeded it and nothing has drawn from it.
_FROM_ENTROPY = 0x8000_0000


class _SeedTorch(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Waits for the script to import torch, which takes too long to do for one that does not."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._loader: importlib.abc.Loader | None = None

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "torch":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec is not None:
            self._loader, spec.loader = spec.loader, self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader is not None and module.__spec__ is not None
        sys.meta_path.remove(self)
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        module.manual_seed(self._seed)


def seed_unseeded() -> None:
    """For when the package is imported. It does nothing unless a job has launched the process."""
    if "TENSORKEEP_SEED" not in os.environ:
        return
    seed = int(os.environ["TENSORKEEP_SEED"]) % 2**32
    torch = sys.modules.get("torch")
    # Python's generator does not show whether it was seeded, so the other two speak for it.
    if np.random.get_state(legacy=False)["state"]["key"][0] != _FROM_ENTROPY:
        return
    if torch is not None and torch.initial_seed() < 2**32:
        return
    random.seed(seed)
    np.random.seed(seed)
    if torch is None:
        sys.meta_path.insert(0, _SeedTorch(seed))
    else:
        torch.manual_seed(seed)
