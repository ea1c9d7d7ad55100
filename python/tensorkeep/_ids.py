"""A push's identity, which is what lets it be sent twice and take effect once."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Slot:
    """Sync mode: one minibatch of the step that turns version `step` into `step + 1`."""

    step: int
    slot: int = 0
    slot_count: int = 1
    records: int = 1
    """The slot's weight in the step's average. 0 for a skipped minibatch."""
    minibatch: bool = False
    """The slot's minibatch may be computed again, so every push for it is the same push, whatever
    its values. Otherwise a push with other contents raises `SlotTakenError`."""


@dataclass(frozen=True)
class StreamPosition:
    """Async mode: a place in a stream that the master has opened."""

    stream: int
    sequence: int
    """From 1, without gaps."""
