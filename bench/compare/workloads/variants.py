"""Other ways to take a step with Tensorkeep, each beside the plain way."""

import dataclasses

from ..arena import Arena, Case
from ..model import Batches
from ..scale import Scale
from ..section import Section, medians, ratio
from . import standard

_CONTENDER = "tensorkeep-no-log"
_TCP = "tensorkeep-tcp"
_BFLOAT16_ERROR = 2**-8  # Of one rounding to nearest. A stochastic one's is twice that.


def python(arena: Arena, scale: Scale) -> Section:
    model, batches = standard.table(scale), standard.batches(scale)
    cases = [
        Case("C++", _CONTENDER, model, batches),
        Case("Python", "tensorkeep-python", model, batches),
    ]
    return _beside_first(arena, "The standard step from each client library, no log", cases)


def precision(arena: Arena, scale: Scale) -> Section:
    model, batches = standard.table(scale), standard.batches(scale)
    narrow = dataclasses.replace(model, model="narrow", storage="bfloat16")
    bfloat16, float16 = {"transfer": "bfloat16"}, {"transfer": "float16"}
    cases = [
        Case("float32", _TCP, model, batches),
        Case("bfloat16 transfer", _TCP, model, batches, bfloat16, 1.1 * _BFLOAT16_ERROR),
        Case("float16 transfer", _TCP, model, batches, float16, _BFLOAT16_ERROR / 4),
        Case("bfloat16 storage", _TCP, narrow, batches, {}, 12 * _BFLOAT16_ERROR),
        Case("bfloat16 for both", _TCP, narrow, batches, bfloat16, 12 * _BFLOAT16_ERROR),
    ]
    section = _beside_first(arena, "The standard step in 16 bits, over TCP", cases)
    ratios = {row.key: row.figures.get("÷ the first") for row in section.rows}
    for key in ("bfloat16 transfer", "float16 transfer"):
        section.at_most(1, f"Standard step over TCP: {key} ÷ float32", ratios.get(key))
    return section


def pooled(arena: Arena, scale: Scale) -> Section:
    bags, bag = scale.criteo_batch, 20
    model, batches = standard.table(scale), Batches((scale.rows,), bags * bag, scale.steps // 2)
    cases = [
        Case("A row for each id", _CONTENDER, model, batches),
        Case("A sum for each bag", _CONTENDER, model, batches, {"bag": bag}),
    ]
    return _beside_first(arena, f"Pooled step: {bags:,} bags of {bag} ids, no log", cases)


def _beside_first(arena: Arena, title: str, cases: list[Case]) -> Section:
    timings = arena.compete(cases)
    ms = medians(timings)
    section = Section(title)
    for key, timing in timings.items():
        figures = {"Median ms": ms[key], "÷ the first": ratio(ms[key], ms.get(cases[0].key))}
        section.add(key, key, timing, figures)
    return section
