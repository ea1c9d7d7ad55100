"""How far a rank has come, and what a replacement needs to go on from there exactly."""

from __future__ import annotations

import inspect
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch.optim.swa_utils import AveragedModel

from tensorkeep._errors import NotFoundError, StateError
from tensorkeep._worker import Worker
from tensorkeep.torch._generators import Generators, States, reachable
from tensorkeep.torch._ranks import records
from tensorkeep.torch._ranks.gradients import Gradients
from tensorkeep.torch._ranks.records import Key, Records
from tensorkeep.torch._update import Update

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class History:
    """A rank's last push made the version `reached`. Earlier ones are gone, unless `kept`."""

    def __init__(self, worker: Worker, rank: int, first_version: int) -> None:
        self._client, self._rank, self._first_version = worker.client, rank, first_version
        self._records: Records | None = None
        self._generators = Generators()
        self._averages: dict[str, AveragedModel] = {}
        self._averaged = 0
        self._written: dict[Key, Any] = {}
        self._writing: dict[Key, Any] = {}
        self._rates: list[float] = []
        self.reached = first_version
        self.kept: set[int] = set()
        if any(spec.name == records.TABLE for spec in self._client._native.tensors()):
            self.open()
            self._read_progress()

    def open(self) -> None:
        """Declares the table, so a push has to follow."""
        self._records = self._records or Records(self._client)

    def look_around(self, roots: Mapping[str, object]) -> None:
        """Finds the generators that the script has by now, in its variables or in `roots`."""
        found = list(reachable({**dict(_script_variables()), **roots}))
        self._generators.add(found)
        self._averages.update({name: x for name, x in found if isinstance(x, AveragedModel)})

    def write(self, update: Update, version: int, rates: Sequence[float], gradients: Any) -> None:
        """With the push that makes `version`. Call `written` once that has succeeded."""
        assert self._records is not None
        progress = {"first_version": self._first_version, "version": version, "rates": list(rates)}
        values = {Key.PROGRESS: progress, Key.GENERATORS: self._generators.states()}
        if self._rank == 0:
            values[Key.KEPT] = sorted(self.kept)  # type: ignore[assignment]
        for key, value in values.items():
            if value != self._written.get(key):
                self._records.write(update, self._rank, key, records.encode(value))
        if len(gradients) > 0 or self._written.get(Key.GRADIENTS, True):
            self._records.write(update, self._rank, Key.GRADIENTS, gradients)
        self._writing = {**values, Key.GRADIENTS: len(gradients) > 0}

    def written(self) -> None:
        self._written = self._writing

    def pass_over(self, *, was_exact: bool) -> None:
        """For each step that is caught up on."""
        averaged = sum(int(model.n_averaged) for model in self._averages.values())
        if averaged != self._averaged and not was_exact:
            raise StateError(
                "an AveragedModel is updated at every step, and a replacement cannot compute it "
                "again. Update it between loops, or once in some steps"
            )
        self._averaged = averaged

    def restore(self, version: int, rates: Sequence[float], gradients: Gradients) -> None:
        """To what this rank had when it pushed for that version."""
        if version == self.reached and list(rates) != self._rates:
            raise StateError(
                f"the job was trained with the learning rates {self._rates} at this point, and the "
                f"script now has {list(rates)}. To train on with others, give --continue. If the "
                "script steers by its training loss, which a replacement does not know, steer by a "
                "validation instead"
            )
        self._generators.restore(self._read([self._rank], Key.GENERATORS, version)[0] or {})
        self.load_gradients([self._rank], version, gradients)

    def load_gradients(self, ranks: Sequence[int], version: int, gradients: Gradients) -> None:
        assert self._records is not None
        gradients.set_to_mean(self._records.read(ranks, Key.GRADIENTS, version))

    def agree(self, ranks: int, version: int, *, always: bool) -> None:
        """If the ranks' generators have drifted apart, all take rank 0's."""
        states: list[States] = self._read(range(ranks), Key.GENERATORS, version)
        if states[0] and (always or any(other != states[0] for other in states)):
            self._generators.restore(states[0])

    def _read(self, ranks: Sequence[int], key: Key, version: int) -> list[Any]:
        assert self._records is not None
        return [records.decode(words) for words in self._records.read(ranks, key, version)]

    def _read_progress(self) -> None:
        while True:
            version = self._client.version()
            try:
                (progress,) = self._read([self._rank], Key.PROGRESS, version)
                (kept,) = self._read([0], Key.KEPT, version)
                break
            except NotFoundError:
                if self._client.version() == version:
                    raise
        if progress is not None and progress["first_version"] == self._first_version:
            self.reached, self._rates, self.kept = progress["version"], progress["rates"], set(kept)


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
