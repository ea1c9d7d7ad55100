"""Nearest neighbours: what a caller asks, and what comes back."""

from collections.abc import Callable, Iterable, Set
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tensorkeep import _core
from tensorkeep._arrays import ArrayLike, Floats, Ids, as_count, as_floats, as_integers
from tensorkeep._errors import InvalidArgumentError

Similarity: TypeAlias = Literal["inner_product", "cosine"]
Excluded: TypeAlias = ArrayLike | Iterable[Any] | None


class Neighbours(NamedTuple):
    """Each query's nearest rows, by falling score and then by rising id, made by `search`.

    Both arrays have the shape of the queries, with `k` as the last dimension, or less if the table
    has too few rows. A query with fewer neighbours than another is padded with -1 and -inf.
    """

    ids: Ids
    scores: Floats


def search(
    run: "Callable[[_core.Query], _core.Found]",
    table: str,
    dim: int,
    queries: ArrayLike,
    k: int,
    metric: Similarity,
    exclude: Excluded,
) -> Neighbours:
    vectors = as_floats(queries, table)
    if vectors.shape[-1:] != (dim,):
        raise InvalidArgumentError(
            f"the rows of {table!r} have {dim} values, and the queries have shape {vectors.shape}"
        )
    if metric not in ("inner_product", "cosine"):
        raise InvalidArgumentError(f"metric must be 'inner_product' or 'cosine', not {metric!r}")
    query = (vectors, as_count(k, "k", bits=31), metric == "cosine", *_as_excluded(exclude))
    ids, scores, found = run(query)
    shape = (*vectors.shape[:-1], found)
    return Neighbours(ids.reshape(shape), scores.reshape(shape))


def _as_excluded(exclude: Any) -> tuple[Ids, Any]:
    """The ids, and how many each query has unless they are for all."""

    def flat(ids: Any) -> Ids:
        return as_integers(list(ids) if isinstance(ids, Set) else ids, "the excluded ids").ravel()

    if isinstance(exclude, list | tuple):
        for_each = any(isinstance(ids, Set) or np.ndim(ids) > 0 for ids in exclude[:1])
    else:
        for_each = getattr(exclude, "ndim", 1) > 1
    if not for_each:
        return flat(() if exclude is None else exclude), np.empty(0, np.uint32)
    lists = [flat(ids) for ids in exclude]
    return np.concatenate([flat(()), *lists]), np.array([len(ids) for ids in lists], np.uint32)
