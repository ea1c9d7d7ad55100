"""Tells a validation, whose version a replacement will need again, from a habit of the training."""

from __future__ import annotations

from collections.abc import Hashable


class Looks:
    """A look is a use of the model without gradients. One at every step is not worth keeping."""

    def __init__(self) -> None:
        self._optimizers: set[Hashable] = set()
        self._looked = self._looked_at_version = False
        self._steps_since_last: int | None = None

    def note(self) -> None:
        self._looked = self._looked_at_version = True

    def end_version(self) -> bool:
        """Whether the script has looked at it, and had not when each optimizer last took a step."""
        looked, self._looked_at_version = self._looked_at_version, False
        since = self._steps_since_last
        return looked and (since is None or since > len(self._optimizers))

    def end_step(self, optimizer: Hashable) -> None:
        self._optimizers.add(optimizer)
        if self._looked:
            self._steps_since_last = 1
        elif self._steps_since_last is not None:
            self._steps_since_last += 1
        self._looked = False
