"""Tells a model that `tk.torch.load` has made read-only from one that can be trained."""

from __future__ import annotations

from torch import nn

from tensorkeep._errors import StateError

LOADED = "_tensorkeep_loaded"
"""The attribute that each module of a loaded model has."""


def read_only(what: str) -> StateError:
    return StateError(
        f"a model from tk.torch.load is read-only, so it cannot {what}. For one that can, make "
        "another and call its load_state_dict(tk.torch.read_state_dict(model, source))"
    )


def check_is_trainable(model: nn.Module) -> None:
    if any(LOADED in vars(module) for module in model.modules()):
        raise read_only("be trained")
