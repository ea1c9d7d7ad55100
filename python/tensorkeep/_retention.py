"""Which ids a table keeps rows for."""

from dataclasses import dataclass

from tensorkeep import _core
from tensorkeep._arrays import as_count
from tensorkeep._errors import InvalidArgumentError


@dataclass(frozen=True, kw_only=True)
class Retention:
    """Bounds a table. The default keeps a row for every id that is pushed."""

    admit_after: int = 1
    """An id gets its row once this many updates have had a gradient for it."""
    evict_after: int | None = None
    """A row is evicted after this many versions without a push."""
    max_rows: int | None = None
    """Past this many rows over all shards, the least recently pushed are evicted."""
    max_counters: int = 2**22
    """Past this many counters of ids that await admission, the least recently pushed go."""

    def __post_init__(self) -> None:
        self._spec().validate()

    def _spec(self) -> _core.Retention:
        return _core.Retention(
            as_count(self.admit_after, "admit_after"),
            _as_bound(self.evict_after, "evict_after"),
            _as_bound(self.max_rows, "max_rows"),
            as_count(self.max_counters, "max_counters"),
        )


def _as_bound(value: int | None, what: str) -> int:
    if value == 0:
        raise InvalidArgumentError(f"{what} cannot be 0; for no bound, pass None")
    return 0 if value is None else as_count(value, what)


def as_retention(value: Retention | None) -> Retention:
    if not isinstance(value, Retention | None):
        raise InvalidArgumentError(f"retention must be a tensorkeep.Retention, not {value!r}")
    return value or Retention()
