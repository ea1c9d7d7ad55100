"""The sizes of the workloads."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    name: str
    rounds: int
    turn_seconds: float  # A turn ends after this long, or else after its steps.
    steps: int
    rows: int  # Of the standard table.
    batch: int
    criteo_batch: int
    criteo_most_rows: int  # In one table.
    dense_elements: int
    log_limit: int | None  # In bytes. By default the shard's own.


FULL = Scale(
    name="full",
    rounds=5,
    turn_seconds=0.75,
    steps=100,
    rows=10_000_000,
    batch=32_768,
    criteo_batch=4096,
    criteo_most_rows=1_000_000,
    dense_elements=16 << 20,
    log_limit=None,
)

# Shows that everything works. Its figures mean nothing.
QUICK = Scale(
    name="quick",
    rounds=1,
    turn_seconds=0.1,
    steps=10,
    rows=100_000,
    batch=2048,
    criteo_batch=128,
    criteo_most_rows=10_000,
    dense_elements=1 << 18,
    log_limit=16 << 20,
)
