"""The names of the marks: tensors of one float, whose presence is a fact about a table."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tensorkeep._checkpoint import INTERNAL_PREFIX

_MOST_NAME_BYTES = 256
_SIZE_MARK = re.compile(re.escape(INTERNAL_PREFIX) + r"(\d+) rows in (.*)")


def plain_name(name: str) -> str:
    """The name without what `torch.compile` adds to it."""
    return name.replace("_orig_mod.", "")


def padding_mark_name(table: str) -> str:
    """A table without a size has a padding row that is read, and not taken as zeros."""
    return f"{INTERNAL_PREFIX}padding of {plain_name(table)}"


def size_mark_name(table: str, size: int) -> str | None:
    """The table has been trained with this many rows. None if the name would be too long."""
    name = f"{INTERNAL_PREFIX}{size} rows in {plain_name(table)}"
    return name if len(name.encode()) <= _MOST_NAME_BYTES else None


def marked_sizes(table: str, names: Iterable[str]) -> list[int]:
    """There are several if a continued job has changed the size."""
    marks = (_SIZE_MARK.fullmatch(name) for name in names)
    return sorted(int(mark[1]) for mark in marks if mark and mark[2] == plain_name(table))
