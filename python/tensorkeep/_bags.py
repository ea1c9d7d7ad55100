"""Ids in bags, each of which stands for one row."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from tensorkeep import _core
from tensorkeep._arrays import ArrayLike, Ids, as_ids, as_integers
from tensorkeep._errors import InvalidArgumentError


class Bags:
    """Ids cut into bags, as for `torch.nn.EmbeddingBag`. A bag reads as its rows' sum or mean.

    `offsets` says where each bag starts in 1-D `ids`. Without it, each row of 2-D `ids` is a bag.
    """

    def __init__(
        self,
        ids: ArrayLike,
        offsets: ArrayLike | None = None,
        mode: Literal["sum", "mean"] = "sum",
    ) -> None:
        if mode not in ("sum", "mean"):
            raise InvalidArgumentError(f"the mode of bags is 'sum' or 'mean', not {mode!r}")
        ids = as_integers(ids, "the ids of bags")
        if ids.ndim != (2 if offsets is None else 1):
            raise InvalidArgumentError(
                "bags take 1-D ids with offsets, or 2-D ids without, "
                f"not {ids.ndim}-D ids {'without' if offsets is None else 'with'} offsets"
            )
        if offsets is None:
            offsets = np.arange(len(ids)) * ids.shape[1]
        self.ids: Ids = ids.reshape(-1)
        """The ids of all bags, flat."""
        self.offsets: Ids = as_integers(offsets, "the offsets of bags")
        self.mode = mode
        _check_offsets(self.offsets, ids.size)

    def sizes(self) -> Ids:
        """How many ids each bag has."""
        return np.diff(self.offsets, append=len(self.ids))

    def __repr__(self) -> str:
        return f"Bags({len(self.offsets)} bags, {len(self.ids)} ids, mode={self.mode!r})"


def _check_offsets(offsets: Ids, id_count: int) -> None:
    if offsets.ndim != 1:
        raise InvalidArgumentError(f"the offsets of bags must be 1-D, not {offsets.ndim}-D")
    bounds = np.append(offsets, id_count)
    if bounds[0] != 0 or (bounds[1:] < bounds[:-1]).any():
        raise InvalidArgumentError(
            f"the offsets of bags must start at 0, never fall, and not pass their {id_count} ids; "
            f"they are {np.array2string(offsets, threshold=12)}"
        )


Keys: TypeAlias = Ids | Bags
"""What the rows of a read or of a gradient belong to."""


def as_keys(value: ArrayLike | Bags, name: str) -> Keys:
    return value if isinstance(value, Bags) else as_ids(value, name)


def ids_of(keys: Keys) -> Ids:
    return keys.ids if isinstance(keys, Bags) else keys


def shape_of_rows(keys: Keys, dim: int) -> tuple[int, ...]:
    return *(keys.offsets if isinstance(keys, Bags) else keys).shape, dim


def native_keys(keys: Keys) -> tuple[Ids, _core.Cuts | None]:
    if isinstance(keys, Bags):
        return keys.ids, (keys.offsets, keys.mode == "mean")
    return keys, None
