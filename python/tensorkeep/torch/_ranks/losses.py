"""The losses that a rank has computed, so that its replacement decides by the same values."""

from __future__ import annotations

import array
import functools
from typing import Any

import torch


class Losses:
    """Each scalar that `backward` has been called on, in order."""

    def __init__(self) -> None:
        self.values = array.array("f")
        """May begin with a predecessor's losses, which replace those that this process computes."""
        self._position = 0
        backward = torch.Tensor.backward

        @functools.wraps(backward)
        def backward_and_note(loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
            backward(loss, *args, **kwargs)  # type: ignore[no-untyped-call]
            if loss.numel() == 1:
                self._note(loss.data)

        torch.Tensor.backward = backward_and_note  # type: ignore[method-assign,assignment]

    def _note(self, loss: torch.Tensor) -> None:
        if self._position < len(self.values):
            loss.fill_(self.values[self._position])
        else:
            self.values.append(loss.item())
        self._position += 1
