"""Seeds every global generator that a model or a data set is likely to draw from."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    # For a device that is not in use, torch.manual_seed records a stack trace on each call.
    if torch.accelerator.is_available():
        torch.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


@contextmanager
def one_thread() -> Iterator[None]:
    """As in a DataLoader's worker. The number of threads changes how sums round."""
    threads = torch.get_num_threads()
    if threads == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
