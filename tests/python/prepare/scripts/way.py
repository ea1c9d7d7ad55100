"""The one line of each script here, in the way that $WAY names: plain, ddp or tensorkeep.

$DIE lists "rank:step". That rank kills itself once, when an optimizer has taken so many steps.
"""

import atexit
import itertools
import os
import signal
import sys
from pathlib import Path

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader


class Wrapped(nn.parallel.DistributedDataParallel):
    """Leaves the script its model's attributes and names."""

    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self.module, name)

    def state_dict(self):
        return self.module.state_dict()

    def load_state_dict(self, state):
        return self.module.load_state_dict(state)


class Dealt:
    def __init__(self, loader):
        self.loader, self.size = loader, distributed.get_world_size()

    def __len__(self):
        if not torch.is_grad_enabled():
            return len(self.loader)
        assert len(self.loader) % self.size == 0
        return len(self.loader) // self.size

    def __iter__(self):
        if not torch.is_grad_enabled():
            return iter(self.loader)
        return itertools.islice(self.loader, distributed.get_rank(), None, self.size)


def distribute(given):
    if isinstance(given, nn.Module):
        return Wrapped(given)
    return Dealt(given) if isinstance(given, DataLoader) else given


def arrange_deaths(optimizers):
    steps, rank = itertools.count(1), os.environ.get("TENSORKEEP_RANK")

    def die_if_due(*_):
        due = f"{rank}:{next(steps)}"
        if due in os.environ["DIE"].split() and not Path(f"died {due}").exists():
            Path(f"died {due}").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    for optimizer in optimizers:
        optimizer.register_step_post_hook(die_if_due)


def exit_before_finalizing():
    """A thread of gloo's that frees a tensor while Python finalizes aborts the process."""
    sys.stdout.flush()
    os._exit(hasattr(sys, "last_value"))


def prepare(*objects):
    if os.environ["WAY"] == "plain":
        return objects
    if os.environ["WAY"] == "ddp":
        distributed.init_process_group("gloo")
        atexit.register(exit_before_finalizing)
        return tuple(map(distribute, objects))
    import tensorkeep as tk

    if "DIE" in os.environ:
        arrange_deaths(x for x in objects if isinstance(x, torch.optim.Optimizer))
    return tk.torch.prepare(*objects)


def save(model):
    """Ranks of DistributedDataParallel would write over each other."""
    if os.environ.get("RANK", "0") == "0":
        torch.save(model.state_dict(), "model.pt")
