"""Turns what callers pass into what the native module takes, copying only where it must."""

import operator
import sys
from typing import Any, Literal, Protocol, SupportsIndex, TypeAlias, get_args

import numpy as np
import numpy.typing as npt

from tensorkeep import _core
from tensorkeep._errors import InvalidArgumentError


class _SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


ArrayLike: TypeAlias = npt.ArrayLike | _SupportsDLPack
Floats: TypeAlias = npt.NDArray[np.float32]
Ids: TypeAlias = npt.NDArray[np.int64]
Precision: TypeAlias = Literal["float32", "bfloat16", "float16"]


def _is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _to_numpy(value: Any, what: str) -> npt.NDArray[Any]:
    if type(value) is np.ndarray:
        return value
    try:
        if _is_torch(value):
            # NumPy has no bfloat16.
            value = (value.float() if value.is_floating_point() else value).numpy(force=True)
        elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            value = np.from_dlpack(value)
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InvalidArgumentError(f"cannot read {what} as an array: {error}") from error


def _packed(array: npt.NDArray[Any], dtype: type[np.generic]) -> npt.NDArray[Any]:
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def as_ids(value: ArrayLike, name: str) -> Ids:
    return as_integers(value, f"the ids for {name!r}")


def as_integers(value: ArrayLike, what: str) -> Ids:
    array = _to_numpy(value, what)
    # An empty list comes as floats.
    if array.size > 0 and array.dtype.kind not in "iu":
        raise InvalidArgumentError(f"{what} must be integers that fit int64, not {array.dtype}")
    if array.size > 0 and array.dtype.kind == "u" and int(array.max()) >= 2**63:
        raise InvalidArgumentError(
            f"{what} include {array.max()}, which does not fit int64; "
            "to use all 64 bits, pass ids.view(np.int64)"
        )
    return _packed(array, np.int64)


def as_floats(value: ArrayLike, name: str) -> Floats:
    what = f"the values for {name!r}"
    array = _to_numpy(value, what)
    if array.dtype.kind not in "fiub":
        raise InvalidArgumentError(f"{what} must be real numbers, not {array.dtype}")
    return _packed(array, np.float32)


def as_output(out: Any, shape: tuple[int, ...]) -> Floats:
    """`out`'s own memory, or a new array if it is None."""
    if out is None:
        return np.empty(shape, np.float32)
    array = out
    if _is_torch(out):
        try:
            array = out.numpy()
        except (TypeError, RuntimeError) as error:
            raise InvalidArgumentError(f"cannot write to out: {error}") from error
    if not (
        isinstance(array, np.ndarray)
        and array.dtype == np.float32
        and array.shape == shape
        and array.flags.carray
    ):
        raise InvalidArgumentError(
            f"out must be a writable, contiguous float32 array of shape {shape}"
        )
    return array


def as_count(value: SupportsIndex, what: str, bits: int = 63) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        count = -1
    if not 0 <= count < 2**bits:
        raise InvalidArgumentError(
            f"{what} must be an integer from 0 to 2**{bits} - 1, not {value!r}"
        )
    return count


def as_precision(value: Precision, what: str) -> Precision:
    if not isinstance(value, str) or value not in get_args(Precision):
        raise InvalidArgumentError(
            f"{what} must be the string 'float32', 'bfloat16' or 'float16', not {value!r}"
        )
    return value


def read_at(version: int | None, min_version: int | None) -> _core.ReadAt:
    if version is None:
        return _core.ReadAt.minimum(as_count(min_version or 0, "min_version"))
    if min_version is not None:
        raise InvalidArgumentError("give version or min_version, not both")
    return _core.ReadAt.fixed(as_count(version, "version"))
