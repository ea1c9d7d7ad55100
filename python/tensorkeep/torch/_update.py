"""One push in the making."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tensorkeep._client import Client
from tensorkeep._ids import Slot, StreamPosition


@dataclass
class Update:
    """The arguments of `Client.push`, each keyed by tensor."""

    gradients: dict[Any, Any] = field(default_factory=dict)
    assign: dict[Any, Any] = field(default_factory=dict)
    learning_rates: dict[Any, float] = field(default_factory=dict)
    computed_at: int | None = None

    def push(self, client: Client, push_id: Slot | StreamPosition | None) -> int:
        """Returns the version afterwards."""
        return client.push(
            self.gradients,
            assign=self.assign,
            learning_rates=self.learning_rates,
            id=push_id,
            computed_at=self.computed_at,
        )
