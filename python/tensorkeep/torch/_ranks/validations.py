"""Detects validations, whose versions a replacement will need again."""

from __future__ import annotations

from collections.abc import Hashable


class Validations:
    """Tells which versions the script has validated, by its uses of the model without gradients.

    Such a use at every step is a part of the training, and its version is not worth keeping.
    """

    def __init__(self) -> None:
        self._optimizers: set[Hashable] = set()
        self._used = self._used_version = False
        self._steps_since_last: int | None = None

    def note(self) -> None:
        self._used = self._used_version = True

    def end_version(self) -> bool:
        """Whether the script used this version without gradients, as it had not at recent steps."""
        used, self._used_version = self._used_version, False
        since = self._steps_since_last
        return used and (since is None or since > len(self._optimizers))

    def end_step(self, optimizer: Hashable) -> None:
        self._optimizers.add(optimizer)
        if self._used:
            self._steps_since_last = 1
        elif self._steps_since_last is not None:
            self._steps_since_last += 1
        self._used = False
