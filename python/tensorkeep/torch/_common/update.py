"""One push in the making."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tensorkeep import _core, _update
from tensorkeep._bags import native_keys
from tensorkeep._client import Client
from tensorkeep._ids import Slot, StreamPosition


@dataclass
class Update:
    """The arguments of `Client.push`, each keyed by tensor."""

    gradients: dict[Any, Any] = field(default_factory=dict)
    """Arrays of the very types that the shards take. A table has a list of pairs."""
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
        update = self._finish(client)
        if push_id is None:
            return client._pusher.send_next(update)
        return client._pusher.send(update, push_id)

    def start_push(self, client: Client, push_id: Slot) -> Callable[[], int]:
        """Raises if the update is invalid. Call the result to wait for the version afterwards."""
        return client._pusher.start(self._finish(client), push_id)

    def _finish(self, client: Client) -> _update.Update:
        if self.prelude is not None:
            self.prelude(client)
        update = _update.make_update(
            client._native, self.preset, None, self.assign, self.delete, None, self.computed_at
        )
        # A step has these for every tensor, and they need none of the conversions of a user's.
        update.gradients.extend(self._native_gradients())
        update.rates.extend((t._native, float(group["lr"])) for t, group in self.groups.items())
        return update

    def _native_gradients(self) -> Iterator[_core.Change]:
        for tensor, gradient in self.gradients.items():
            if isinstance(gradient, list):
                for keys, values in gradient:
                    yield tensor._native, *native_keys(keys), values
            else:
                yield tensor._native, None, None, gradient
