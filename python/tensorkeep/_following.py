"""The stage that trains on the files of `tensorkeep train --follow`, without PyTorch."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tensorkeep import _core
from tensorkeep._ids import Slot
from tensorkeep._order import Order
from tensorkeep._stages import Minibatch, Stage

if TYPE_CHECKING:
    from tensorkeep._worker import Worker


class FollowingStage(Stage):
    """A stage without end, some of whose minibatches are empty.

    While it waits for a task, it may call `inspect(path)`, which counts a new file's records.
    """

    def __init__(
        self,
        inspect: Callable[[str], int],
        worker: Worker,
        number: int,
        spec: _core.StageSpec,
        order: Order,
    ) -> None:
        self._inspect = inspect
        self._question: _core.FileQuestion | None = None
        super().__init__(worker, number, spec, order)

    def _request(self, more: bool, wait: bool, stop: bool) -> _core.StageRequest:
        request = super()._request(more, wait, stop)
        if (question := self._question) is not None and not stop:
            try:
                request.answer(question.ticket, self._inspect(os.fsdecode(question.path)), "")
            except Exception as error:  # Whatever the script's reader raises, the file is to blame.
                cause = "".join(traceback.format_exception_only(error)).strip()
                request.answer(question.ticket, 0, cause.encode(errors="replace").decode())
        return request

    def _note(self, reply: _core.StageReply) -> _core.StageReply:
        self._question = reply.question
        return super()._note(reply)

    def _minibatches(self, task: _core.StageTask) -> list[Minibatch]:
        window, size = task.window, self._spec.batch_size
        records = np.arange(window.records, dtype=np.int64) + window.first_record
        minibatches = []
        for position, minibatch in enumerate(super()._minibatches(task)):
            indices, push_id = records[position * size :][:size], minibatch.push_id
            if isinstance(push_id, Slot):
                push_id = replace(push_id, records=len(indices))
            minibatches.append(
                replace(
                    minibatch,
                    indices=indices,
                    push_id=push_id,
                    path=os.fsdecode(window.path),
                    source=window.source,
                )
            )
        return minibatches
