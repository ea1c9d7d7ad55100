"""One workload's results, as they are stored and shown."""

from dataclasses import dataclass, field
from typing import Literal

from .arena import Timing


@dataclass
class Row:
    key: str
    label: str
    figures: dict[str, float]  # By column.
    round_medians_ms: list[float] = field(default_factory=list)


@dataclass
class Target:
    what: str
    value: float | None  # None if a side of it was not measured.
    sense: Literal["at most", "at least"]
    bound: float


@dataclass
class Section:
    title: str
    rows: list[Row] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    def add(self, key: str, label: str, timing: Timing, figures: dict[str, float | None]) -> None:
        known = {column: value for column, value in figures.items() if value is not None}
        self.rows.append(Row(key, label, known, timing.medians()))

    def at_most(self, bound: float, what: str, value: float | None) -> None:
        self.targets.append(Target(what, value, "at most", bound))

    def at_least(self, bound: float, what: str, value: float | None) -> None:
        self.targets.append(Target(what, value, "at least", bound))


def ratio(top: float | None, bottom: float | None) -> float | None:
    return None if top is None or bottom is None else top / bottom


def medians(timings: dict[str, Timing]) -> dict[str, float]:
    return {key: timing.median() for key, timing in timings.items()}
