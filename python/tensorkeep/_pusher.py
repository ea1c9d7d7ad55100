"""Sends pushes, and says of each error whether it leaves one undecided."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from tensorkeep import _core
from tensorkeep._errors import Error, InvalidArgumentError, RolledBackError, StateError
from tensorkeep._ids import Slot, StreamPosition
from tensorkeep._update import Update, native_id

_Result = TypeVar("_Result")


def _deliver(send: Callable[[], _Result]) -> _Result:
    try:
        return send()
    except Error as error:
        final = InvalidArgumentError | StateError | RolledBackError
        error.undecided = not (isinstance(error, final) or error._refused)
        raise


class Pusher:
    """Thread-safe. Pushes without an identity take turns, as each follows from the one before."""

    def __init__(self, client: _core.Client) -> None:
        self._client = client
        self._turn = threading.RLock()
        self._pushing = False

    def send(self, update: Update, id: Slot | StreamPosition) -> int:
        return _deliver(lambda: self._client.push(*update, native_id(id)))

    def start(self, update: Update, id: Slot | StreamPosition) -> Callable[[], int]:
        """Checks and copies the update. Call the result to wait for the push."""
        pending = _deliver(lambda: self._client.start_push(*update, native_id(id)))
        return lambda: _deliver(pending.result)

    def send_next(self, update: Update) -> int:
        with self._take_turn():
            return _deliver(lambda: self._client.push(*update, None))

    def resend(self) -> int:
        with self._take_turn():
            return _deliver(self._client.resend)

    @contextlib.contextmanager
    def _take_turn(self) -> Iterator[None]:
        self._client.check_usable()  # After a fork the lock may be held for good.
        with self._turn:
            if self._pushing:
                raise StateError(
                    "a signal handler cannot push while the push that it interrupted is under way; "
                    "set a flag or raise instead"
                )
            try:
                self._pushing = True
                yield
            finally:
                self._pushing = False
