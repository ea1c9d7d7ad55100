"""How Tensorkeep's step changes with its clients, shards, width and rows, and as a table grows."""

from statistics import median

from ..arena import Arena, Case, Timing
from ..model import Batches, Model
from ..scale import Scale
from ..section import Section, medians, ratio
from . import standard

_CONTENDER = "tensorkeep-no-log"
INSERT_CONTENDERS = ("tensorkeep-no-log", "tensorkeep")
SHARD_COUNTS = {"tensorkeep": 1, "tensorkeep-4": 4, "tensorkeep-16": 16}
DURABILITIES = {"tensorkeep": "process", "tensorkeep-disk": "disk"}
_MOST_CLIENTS = 64
_SOME_CLIENTS = (1, 8, _MOST_CLIENTS)
_LONG_ROUNDS = 3  # At most, where a turn takes seconds.


def clients(arena: Arena, scale: Scale) -> Section:
    # Each client takes the same number of steps.
    steps = _MOST_CLIENTS * max(1, scale.steps // 25)
    batches = Batches((scale.rows,), scale.batch, steps, lanes=_MOST_CLIENTS)
    cases = [
        Case(f"{count}", _CONTENDER, standard.table(scale), batches, {"clients": count})
        for count in (1, 2, 4, 8, 16, 32, _MOST_CLIENTS)
    ]
    timings = arena.compete(cases, min(arena.rounds, _LONG_ROUNDS))
    rates = {key: timing.steps_per_second() for key, timing in timings.items()}
    best = max(rates.values(), default=None)
    section = Section("Clients: the standard step from threads with a client each, no log")
    for key, timing in timings.items():
        figures = {
            "Steps/s": rates[key],
            "Share of the best": ratio(rates[key], best),
            "Median ms": timing.median(),
        }
        section.add(key, f"{key} at once", timing, figures)
    what = f"Throughput with {_MOST_CLIENTS} clients ÷ the best"
    section.at_least(0.9, what, ratio(rates.get(f"{_MOST_CLIENTS}"), best))
    return section


def shards(arena: Arena, scale: Scale) -> Section:
    size, batch = scale.rows // 10, scale.criteo_batch
    batches = Batches(
        (size,), batch, _MOST_CLIENTS * max(1, scale.steps // 12), lanes=_MOST_CLIENTS
    )
    cases = [
        Case(f"--ps {ps}, {n} at once", name, Model("shared", (size,)), batches, {"clients": n})
        for name, ps in SHARD_COUNTS.items()
        for n in _SOME_CLIENTS
    ]
    section = Section(f"Shards and clients: pull and push {batch:,} of {size:,} rows")
    for key, timing in arena.compete(cases, min(arena.rounds, _LONG_ROUNDS)).items():
        cpu = median(1e6 * turn["cpu_ms"] / len(turn["ms"]) / batch for turn in timing.turns)
        section.add(key, key, timing, {"CPU ns a row": cpu, "Steps/s": timing.steps_per_second()})
    return section


def pushes(arena: Arena, scale: Scale) -> Section:
    model, batch = Model("pushed", (scale.rows // 10,)), 64
    batches = Batches(model.rows, batch, _MOST_CLIENTS * scale.steps // 2, lanes=_MOST_CLIENTS)
    cases = [
        Case(
            f"--durability {how}, {n} at once", name, model, batches, {"clients": n, "pull": False}
        )
        for name, how in DURABILITIES.items()
        for n in _SOME_CLIENTS
    ]
    section = Section(f"Pushes of {batch} rows to one shard")
    for key, timing in arena.compete(cases, min(arena.rounds, _LONG_ROUNDS)).items():
        section.add(key, key, timing, {"Pushes/s": timing.steps_per_second()})
    return section


def widths(arena: Arena, scale: Scale) -> Section:
    size = scale.rows // 5
    batches = Batches((size,), scale.batch, scale.steps // 2)
    models = {f"Width {n}": Model(f"width{n}", (size,), n) for n in (8, 16, 64, 128)}
    timings = arena.compete([Case(key, _CONTENDER, one, batches) for key, one in models.items()])
    section = Section(f"Widths: pull and push {scale.batch:,} of {size:,} rows, no log")
    for key, timing in timings.items():
        moved = 2 * scale.batch * (8 + 4 * models[key].width)
        figures = {"Median ms": timing.median(), "GB/s moved": moved / timing.median() / 1e6}
        section.add(key, key, timing, {**figures})
    return section


def rows(arena: Arena, scale: Scale) -> Section:
    width = 8  # 100 million such rows take about 10 GB.
    sizes = {f"{n:,} rows": n for n in (scale.rows // 10, scale.rows, scale.rows * 10)}
    cases = [
        Case(
            key, _CONTENDER, Model(f"rows{n}", (n,), width), Batches((n,), scale.batch, scale.steps)
        )
        for key, n in sizes.items()
    ]
    timings = arena.compete(cases)
    ms = medians(timings)
    section = Section(f"Table sizes: pull and push {scale.batch:,} rows of width {width}, no log")
    for key, timing in timings.items():
        figures = {"Median ms": ms[key], "ns a row": 1e6 * ms[key] / scale.batch}
        figures["Longest push while it grew, ms"] = timing.turns[0]["longest_fill_ms"]
        section.add(key, key, timing, {**figures})
    _, middle, most = sizes
    section.at_most(1.5, f"Time a row at {most} ÷ at {middle}", ratio(ms.get(most), ms.get(middle)))
    longest = timings[most].turns[0]["longest_fill_ms"] if most in timings else None
    section.at_most(50, f"Longest push while a table grows to {most}, ms", longest)
    return section


def insert(arena: Arena, scale: Scale) -> Section:
    model = Model("growing", (scale.rows,), filled=False)
    batches = Batches(model.rows, scale.batch, scale.rows // scale.batch, "ascending")
    options = {"pull": False, "seconds": 600}
    cases = [Case(name, name, model, batches, options) for name in INSERT_CONTENDERS]
    timings: dict[str, Timing] = {}
    for _ in range(min(arena.rounds, _LONG_ROUNDS)):
        for name, timing in arena.compete(cases, rounds=1, warm_up=False).items():
            timings.setdefault(name, Timing()).turns += timing.turns
        arena.keep_only()  # Each round starts with empty shards.
        cases.reverse()

    grown = batches.count * batches.size
    section = Section(f"Inserting: pushes of {scale.batch:,} new rows, from 0 to {grown:,}")
    longest = []
    for name, timing in timings.items():
        if name in arena.failures:
            continue
        longest.append(timing.percentile(100))
        figures = {
            "Rows/s": timing.steps_per_second() * scale.batch,
            "Median push, ms": timing.median(),
            "Longest push of a round, median ms": median(max(t["ms"]) for t in timing.turns),
            "Longest push, ms": longest[-1],
        }
        section.add(name, arena.contenders[name].title, timing, {**figures})
    section.at_most(50, "Longest push while a table grows, ms", max(longest, default=None))
    return section
