"""One push in the making."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorkeep._client import Client
from tensorkeep._ids import Slot, StreamPosition


@dataclass
class Update:
    """The arguments of `Client.push`, each keyed by tensor."""

    gradients: dict[Any, Any] = field(default_factory=dict)
    preset: dict[Any, Any] = field(default_factory=dict)
    assign: dict[Any, Any] = field(default_factory=dict)
    delete: dict[Any, Any] = field(default_factory=dict)
    groups: dict[Any, Mapping[str, Any]] = field(default_factory=dict)
    """The entry of `param_groups` whose rate, as it is at the push, steps each gradient."""
    computed_at: int | None = None
    prelude: Callable[[Client], object] | None = None
    """Comes just before the push: the rates are final, and what it declares has that version."""

    def add_gradients_of(self, other: Update) -> None:
        for tensor, more in other.gradients.items():
            own = self.gradients.get(tensor)
            # A table's gradients are lists of pairs, which + joins.
            self.gradients[tensor] = more if own is None else own + more
            self.groups.setdefault(tensor, other.groups[tensor])

    def push(self, client: Client, push_id: Slot | StreamPosition | None) -> int:
        """Returns the version afterwards."""
        if self.prelude is not None:
            self.prelude(client)
        return client.push(
            self.gradients,
            preset=self.preset,
            assign=self.assign,
            delete=self.delete,
            learning_rates={tensor: float(group["lr"]) for tensor, group in self.groups.items()},
            id=push_id,
            computed_at=self.computed_at,
        )
