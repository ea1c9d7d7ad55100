"""Between torch's tensors and the arrays that the shards hold."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import torch

from tensorkeep._errors import InvalidArgumentError

Ids = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float32]
NO_IDS: Ids = np.empty(0, np.int64)


def to_ids(ids: torch.Tensor) -> Ids:
    """Returns a flat copy, as the caller may reuse its tensor before the gradients are pushed."""
    if not isinstance(ids, torch.Tensor) or ids.dtype not in (torch.int64, torch.int32):
        found = ids.dtype if isinstance(ids, torch.Tensor) else type(ids).__name__
        raise InvalidArgumentError(f"ids are an int64 or int32 tensor, not {found}")
    return ids.numpy(force=True).astype(np.int64, order="C").reshape(-1)


def to_floats(values: torch.Tensor) -> Floats:
    """The array shares the tensor's memory where it can."""
    if values.dtype is torch.float32 and values.layout is torch.strided and values.is_contiguous():
        return values.numpy(force=True)
    return values.detach().to_dense().to("cpu", torch.float32).contiguous().numpy()


class Encoding:
    """How one buffer is stored without loss, although the shards take only finite float32.

    A buffer that fits is stored as it is, so that exports show its values. Any other is stored as
    its bits, 16 to a float, along a new last dimension.
    """

    _FITTING = (
        *(torch.float32, torch.float16, torch.bfloat16),
        *(torch.bool, torch.uint8, torch.int8, torch.int16),
    )

    def __init__(self, initial: torch.Tensor) -> None:
        self._dtype = initial.dtype
        self._as_bits = initial.dtype not in self._FITTING or not bool(initial.isfinite().all())

    def encode(self, values: torch.Tensor) -> Floats:
        if not self._as_bits:
            return to_floats(values)
        flat = values.detach().to("cpu", self._dtype).contiguous().view(-1)
        return to_floats(flat.view(torch.int16).reshape(*values.shape, -1))

    def decode(self, stored: Floats) -> torch.Tensor:
        values = torch.from_numpy(stored)
        if not self._as_bits:
            return values
        return values.to(torch.int16).view(-1).view(self._dtype).reshape(stored.shape[:-1])
