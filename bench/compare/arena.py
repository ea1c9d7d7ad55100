"""Runs contenders in turns on the same batches, and checks their rows after every turn."""

import dataclasses
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import numpy as np

from . import machine
from .arithmetic import Ints
from .contenders import Contender
from .driver import Driver, DriverError, Json
from .model import Batches, Model
from .replay import Replay, WrongRowsError

_WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Case:
    """One contender at one task. In a round, cases with equal `batches` get the same ids."""

    key: str
    contender: str
    model: Model
    batches: Batches | None = None  # A dense tensor has none.
    options: Json = field(default_factory=dict)  # More fields for the requests.
    tolerance: float = 2e-4  # Relative, for each checked value.


@dataclass
class Timing:
    """The replies to a case's turns."""

    turns: list[Json] = field(default_factory=list)

    def medians(self) -> list[float]:
        return [median(turn["ms"]) for turn in self.turns]

    def median(self) -> float:
        return median(self.medians())

    def percentile(self, percent: float) -> float:
        return float(np.percentile([ms for turn in self.turns for ms in turn["ms"]], percent))

    def steps_per_second(self) -> float:
        return median(1000 * len(turn["ms"]) / float(turn["wall_ms"]) for turn in self.turns)


class Arena:
    """Starts contenders when they are first needed, and keeps them and their models until told."""

    def __init__(
        self, contenders: dict[str, Contender], scratch: Path, rounds: int, turn_seconds: float
    ) -> None:
        self.contenders = contenders
        self.rounds = rounds
        self.failures: dict[str, str] = {}  # By case.
        self.versions: dict[str, Json] = {}  # By contender.
        self.scratch = scratch
        self._turn_seconds = turn_seconds
        self._random = np.random.default_rng(1)
        self._drivers: dict[str, Driver] = {}
        self._replays: dict[str, dict[Model, Replay]] = {}

    def compete(
        self, cases: Sequence[Case], rounds: int | None = None, warm_up: bool = True
    ) -> dict[str, Timing]:
        """Times the cases whose contenders take part. One that fails gets no timing."""
        cases = [case for case in cases if case.contender in self.contenders]
        timings = {case.key: Timing() for case in cases}
        for number in range(-1 if warm_up else 0, rounds or self.rounds):
            drawn: dict[Batches, tuple[Ints, Path]] = {}
            shift = max(number, 0) % max(len(cases), 1)  # So that nobody always goes first.
            for case in [*cases[shift:], *cases[:shift]]:
                if case.key not in timings:
                    continue
                try:
                    if number >= 0:
                        timings[case.key].turns.append(self._take_turn(case, drawn))
                    elif self.contenders[case.contender].serves:
                        self._take_turn(_shortened(case), drawn)
                except (DriverError, WrongRowsError) as error:
                    print(f"  FAILED {case.key}: {error}", file=sys.stderr)
                    self.failures[case.key] = str(error)
                    del timings[case.key]
                    self._stop(case.contender)
            for _, file in drawn.values():
                file.unlink()
        return timings

    def keep_only(self, contenders: Collection[str] = ()) -> None:
        for name in [name for name in self._drivers if name not in contenders]:
            self._stop(name)

    def _stop(self, name: str) -> None:
        if driver := self._drivers.pop(name, None):
            driver.stop()
        self._replays.pop(name, None)

    def _prepare(self, case: Case) -> tuple[Driver, Replay]:
        name = case.contender
        if name not in self._drivers:
            self._drivers[name] = Driver(self.contenders[name], self.scratch)
            self._replays[name] = {}
            self.versions[name] = self._drivers[name].receive()["versions"]
        if case.model not in self._replays[name]:
            self._drivers[name].ask("create", **dataclasses.asdict(case.model))
            self._replays[name][case.model] = Replay(case.model)
        return self._drivers[name], self._replays[name][case.model]

    def _take_turn(self, case: Case, drawn: dict[Batches, tuple[Ints, Path]]) -> Json:
        contender = self.contenders[case.contender]
        if not contender.serves:
            return self._run_floor(contender)
        driver, replay = self._prepare(case)
        request: Json = {"model": case.model.model, "seconds": self._turn_seconds}
        batches = None
        if case.batches:
            if case.batches not in drawn:
                file = self.scratch / f"batches-{len(drawn)}"
                drawn[case.batches] = (case.batches.draw(self._random), file)
                drawn[case.batches][0].tofile(file)
            batches, file = drawn[case.batches]
            request |= {"file": str(file), "steps": len(batches), "batch": batches.shape[1]}
        machine.await_idle()
        reply = driver.ask("run", **(request | case.options))
        if contender.has_rows:
            bag = case.options.get("bag", 0)
            rows = replay.follow(batches, len(reply["ms"]), bag)
            read = driver.ask("read", model=case.model.model, rows=rows.tolist(), **case.options)
            replay.check(rows, read["values"], case.tolerance, bag)
        return reply

    def _run_floor(self, contender: Contender) -> Json:
        machine.await_idle()
        driver = Driver(contender, self.scratch)
        try:
            return {"ms": [driver.receive()["floor_ms"]]}
        finally:
            driver.stop()


def _shortened(case: Case) -> Case:
    """A few steps, however long they take: enough to trace graphs and open connections."""
    steps = max(_WARM_UP_STEPS, case.options.get("clients", 0))
    batches = case.batches and dataclasses.replace(case.batches, count=steps)
    options = case.options | {"steps": steps, "seconds": 600}
    return dataclasses.replace(case, batches=batches, options=options)
