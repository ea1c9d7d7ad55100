"""The optimizers and the lookups, with no network."""

import dataclasses
from itertools import product

from ..arena import Arena, Case
from ..model import Model
from ..scale import Scale
from ..section import Section, medians, ratio
from . import standard

_OURS = "tensorkeep-kernels"
ADAM_CONTENDERS = (_OURS, "stream", "torch")
SPARSE_CONTENDERS = (_OURS, "fbgemm", "torch")
_THREADS = {1: "1 thread", 2: "2 threads"}


def adam(arena: Arena, scale: Scale) -> Section:
    model = Model("adam", (scale.dense_elements,), width=1, rule="adam", dense=True)
    streamed = dataclasses.replace(model, rule="sgd", learning_rate=1)
    cases = [
        Case(
            f"{name}, {label}",
            name,
            streamed if name == "stream" else model,
            options={"threads": threads, "steps": 10},
        )
        for (threads, label), name in product(_THREADS.items(), ADAM_CONTENDERS)
    ]
    section, ms = _compete(arena, f"Dense Adam on {scale.dense_elements:,} floats", cases)
    for label in _THREADS.values():
        ours = ms.get(f"{_OURS}, {label}")
        stream, torch = ms.get(f"stream, {label}"), ms.get(f"torch, {label}")
        section.at_most(1.1, f"Dense Adam ÷ a bare streaming loop, {label}", ratio(ours, stream))
        section.at_most(1, f"Dense Adam ÷ PyTorch's fused Adam, {label}", ratio(ours, torch))
    return section


def sparse(arena: Arena, scale: Scale) -> Section:
    # FBGEMM has a separate path for the row-wise rule, which PyTorch lacks.
    rules = ("adagrad", "rowwise-adagrad")
    batches = dataclasses.replace(standard.batches(scale), count=scale.steps // 2)
    settings = {f"{r}, {_THREADS[n]}": (r, n) for r, n in product(rules, _THREADS)}
    cases = [
        Case(f"{name}, {key}", name, Model(rule, batches.rows, rule=rule), batches, {"threads": n})
        for (key, (rule, n)), name in product(settings.items(), SPARSE_CONTENDERS)
        if name != "torch" or rule == "adagrad"
    ]
    title = f"Sparse kernels: look up and update {scale.batch:,} of {scale.rows:,} rows"
    section, ms = _compete(arena, title, cases)
    for key in settings:
        relative = ratio(ms.get(f"{_OURS}, {key}"), ms.get(f"fbgemm, {key}"))
        section.at_most(1, f"Sparse kernels ÷ FBGEMM's, {key}", relative)
    return section


def _compete(arena: Arena, title: str, cases: list[Case]) -> tuple[Section, dict[str, float]]:
    timings = arena.compete(cases)
    ms = medians(timings)
    section = Section(title)
    for key, timing in timings.items():
        name, setting = key.split(", ", 1)
        relative = ratio(ms[key], ms.get(f"{_OURS}, {setting}"))
        label = f"{arena.contenders[name].title}, {setting}"
        section.add(key, label, timing, {"Median ms": ms[key], "÷ Tensorkeep": relative})
    return section, ms
