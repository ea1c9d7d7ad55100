"""Sends pushes, and gives an identity to those that come without one."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from tensorkeep import _core
from tensorkeep._errors import Error, InvalidArgumentError, RolledBackError, StateError
from tensorkeep._ids import Slot, StreamPosition
from tensorkeep._update import Update, native_id


def _is_final(error: BaseException) -> bool:
    """Whether it leaves no push to be completed by sending it again."""
    final = InvalidArgumentError | StateError | RolledBackError
    return isinstance(error, final) or (isinstance(error, Error) and error._refused)


def _deliver(send: Callable[[], int]) -> int:
    try:
        return send()
    except Error as error:
        error.undecided = not _is_final(error)
        raise


class Pusher:
    """Thread-safe. Pushes without an identity take turns, as each follows from the one before."""

    def __init__(self, client: _core.Client, *, sync: bool) -> None:
        self._client = client
        self._sync = sync
        self._turn = threading.RLock()
        self._pushing = False
        # Sync mode only. In async mode the native client keeps it.
        self._undecided: tuple[Update, Slot] | None = None

    def send(self, update: Update, id: Slot | StreamPosition) -> int:
        return _deliver(lambda: self._client.push(*update, native_id(id)))

    def send_next(self, update: Update) -> int:
        with self._take_turn():
            if not self._sync:
                return _deliver(lambda: self._client.push(*update, None))
            if self._undecided is not None:
                raise StateError(
                    "this push was not sent, because an earlier one is undecided; call resend first"
                )
            return self._send_step(update, Slot(self._client.lowest_version()))

    def resend(self) -> int:
        with self._take_turn():
            if self._undecided is None:
                return _deliver(self._client.resend)
            return self._send_step(*self._undecided)

    def _send_step(self, update: Update, slot: Slot) -> int:
        self._undecided = None
        try:
            return self.send(update, slot)
        except BaseException as error:
            if not _is_final(error):
                self._undecided = update.detached(), slot
            raise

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
