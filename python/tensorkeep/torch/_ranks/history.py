"""How far a rank has come, and what a replacement needs to go on from there exactly."""

from __future__ import annotations

import inspect
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import nn

from tensorkeep._errors import NotFoundError, StateError
from tensorkeep._worker import Worker
from tensorkeep.torch._common.generators import Generators, States, reachable
from tensorkeep.torch._common.update import Update
from tensorkeep.torch._ranks import records
from tensorkeep.torch._ranks.copies import Copies
from tensorkeep.torch._ranks.gradients import Gradients
from tensorkeep.torch._ranks.losses import Losses
from tensorkeep.torch._ranks.records import Key, Records

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class History:
    """Stores a rank's progress with each of its pushes, and reads it back for a replacement.

    The rank's last push made the version `reached`. Earlier versions are gone, unless `kept`.
    """

    def __init__(self, worker: Worker, rank: int, first_version: int) -> None:
        self._client, self._rank, self._first_version = worker.client, rank, first_version
        self._records: Records | None = None
        self._generators = Generators()
        self._copies = Copies()
        self._losses = Losses()
        self._written: dict[Key, Any] = {}
        """The records that the shards have. Those that do not change are not sent again."""
        self._writing: dict[Key, Any] = {}
        self._gradients_may_be_stored = True
        """False once a push has emptied the record of gradients, until another fills it."""
        self._is_writing_gradients = False
        self.reached = first_version
        self.kept: set[int] = set()
        if any(spec.name == records.TABLE for spec in self._client._native.tensors()):
            self.open()
            self._read_progress()

    def open(self) -> None:
        """Declares the table, so a push has to follow."""
        self._records = self._records or Records(self._client)

    def scan_script(self, roots: Mapping[str, object], models: Sequence[nn.Module] = ()) -> None:
        """Finds the script's generators, and copies of `models`, in its variables or in `roots`."""
        found = list(reachable({**dict(_script_variables()), **roots}))
        self._generators.add(found)
        if models:
            self._copies = Copies((value for _, value in found), models)

    def write(self, update: Update, version: int, rates: Sequence[float], gradients: Any) -> None:
        """Adds the records to the push that makes `version`. Call `written` after its success."""
        assert self._records is not None
        progress = {
            "first_version": self._first_version,
            "version": version,
            "rates": list(rates),
            "copies": self._copies.checksum(),
            "losses": len(self._losses.values),
        }
        stored = self._written.get(Key.PROGRESS, {}).get("losses", 0)
        self._records.append(update, self._rank, Key.LOSSES, self._losses.values, stored)
        values: dict[Key, Any] = {Key.PROGRESS: progress, Key.GENERATORS: self._generators.states()}
        if self._rank == 0:
            values[Key.KEPT] = sorted(self.kept)
        for key, value in values.items():
            if value != self._written.get(key):
                self._records.write(update, self._rank, key, records.encode(value))
        self._writing, self._is_writing_gradients = values, len(gradients) > 0
        if self._is_writing_gradients or self._gradients_may_be_stored:
            self._records.write(update, self._rank, Key.GRADIENTS, gradients)

    def written(self) -> None:
        self._written, self._gradients_may_be_stored = self._writing, self._is_writing_gradients

    def restore(self, version: int, rates: Sequence[float], gradients: Gradients) -> None:
        """Restores the generators and gradients that this rank had when it pushed `version`."""
        if version == self.reached:
            self._check_is_alike(self._written[Key.PROGRESS], rates)
        self._generators.restore(self._read([self._rank], Key.GENERATORS, version)[0] or {})
        self.load_gradients([self._rank], version, gradients)

    def load_gradients(self, ranks: Sequence[int], version: int, gradients: Gradients) -> None:
        assert self._records is not None
        gradients.set_to_mean(self._records.read(ranks, Key.GRADIENTS, version))

    def check_rates_agree(self, ranks: int, version: int) -> None:
        rates = [each["rates"] for each in self._read(range(ranks), Key.PROGRESS, version) if each]
        if any(other != rates[0] for other in rates):
            raise StateError(
                f"the ranks have trained with different learning rates: {rates}. Each has its own "
                "training loss, so decide by a validation"
            )

    def align_generators(self, ranks: int, version: int, *, always: bool) -> None:
        """Takes rank 0's generators if the ranks' have drifted apart, or `always`."""
        states: list[States] = self._read(range(ranks), Key.GENERATORS, version)
        if states[0] and (always or any(other != states[0] for other in states)):
            self._generators.restore(states[0])

    def _check_is_alike(self, progress: Mapping[str, Any], rates: Sequence[float]) -> None:
        way_out = "To go on from the job's weights, give --init-from in a new job"
        if list(rates) != progress["rates"]:
            raise StateError(
                f"the job was trained with the learning rates {progress['rates']} at this point, "
                f"and the script now has {list(rates)}. {way_out}"
            )
        if self._copies.checksum() != progress["copies"]:
            raise StateError(
                "the script keeps a copy of its model that a replacement cannot compute again. "
                "Update a moving average between loops, or from state_dict(), and choose a best "
                f"state by a validation. {way_out}"
            )

    def _read(self, ranks: Sequence[int], key: Key, version: int) -> list[Any]:
        assert self._records is not None
        return [records.decode(words) for words in self._records.read(ranks, key, version)]

    def _read_progress(self) -> None:
        assert self._records is not None
        while True:
            version = self._client.version()
            try:
                (progress,) = self._read([self._rank], Key.PROGRESS, version)
                if progress is None or progress["first_version"] != self._first_version:
                    return
                (kept,) = self._read([0], Key.KEPT, version)
                losses = self._records.series(self._rank, Key.LOSSES, progress["losses"], version)
                break
            except NotFoundError:
                if self._client.version() == version:
                    raise
        self.reached, self.kept = progress["version"], set(kept)
        self._losses.values, self._written = losses, {Key.PROGRESS: progress}


def _script_variables() -> Iterator[tuple[str, object]]:
    frame = inspect.currentframe()
    while frame is not None:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if not code.co_filename.startswith(_LIBRARIES) and not module.startswith("tensorkeep"):
            yield from (
                (f"{module}.{name}", x) for name, x in frame.f_globals.items() if name[0] != "_"
            )
            yield from ((f"{code.co_qualname}.{name}", x) for name, x in frame.f_locals.items())
        frame = frame.f_back
