"""The standard step: its median beside the floor and the peers, and its mean with checkpoints."""

from statistics import fmean, median

from ..arena import Arena, Case
from ..contenders import NETWORKED_PEERS
from ..model import Batches, Model
from ..scale import Scale
from ..section import Section, medians, ratio

_OURS = ("tensorkeep", "tensorkeep-tcp", "tensorkeep-no-log")
CONTENDERS = ("floor", *_OURS, "tensorkeep-sync", *NETWORKED_PEERS)

_CYCLES = 3
_MEAN = f"Mean ms over {_CYCLES} checkpoint cycles"


def table(scale: Scale) -> Model:
    return Model("standard", (scale.rows,))


def batches(scale: Scale) -> Batches:
    return Batches((scale.rows,), scale.batch, scale.steps)


def fastest_peer(ms: dict[str, float]) -> float | None:
    return min((ms[name] for name in NETWORKED_PEERS if name in ms), default=None)


def run(arena: Arena, scale: Scale) -> Section:
    names = ("floor", *_OURS, *NETWORKED_PEERS)
    timings = arena.compete([Case(name, name, table(scale), batches(scale)) for name in names])
    ms = medians(timings)
    arena.keep_only(_OURS)
    more = {"tensorkeep": _sync_mode(arena, scale)}
    arena.keep_only(_OURS)
    for name, cycles in _checkpoint_cycles(arena, scale).items():
        more[name] = {**more.get(name, {}), **cycles}
    if "tensorkeep" in timings:
        memory = median(turn["shard_bytes"] for turn in timings["tensorkeep"].turns)
        more["tensorkeep"]["Bytes a row"] = memory / scale.rows

    section = Section(f"Standard step: pull and push {scale.batch:,} of {scale.rows:,} rows")
    floor, ours = ms.get("floor"), more["tensorkeep"]
    for name, timing in timings.items():
        figures = {"Median ms": ms[name], "÷ floor": ratio(ms[name], floor)}
        section.add(name, arena.contenders[name].title, timing, figures | more.get(name, {}))
    section.at_most(0.6, "Standard step on one machine ÷ floor", ratio(ms.get("tensorkeep"), floor))
    section.at_most(0.9, "Standard step over TCP ÷ floor", ratio(ms.get("tensorkeep-tcp"), floor))
    section.at_most(1.3, "Its mean with checkpoints ÷ floor", ratio(ours.get(_MEAN), floor))
    section.at_most(150, "Bytes a row, of which 128 are weights and state", ours.get("Bytes a row"))
    return section


def _sync_mode(arena: Arena, scale: Scale) -> dict[str, float | None]:
    """In turns with async mode, once the peers have gone: memory would be short for all at once."""
    drawn = Batches((scale.rows,), scale.batch, scale.steps // 2)
    names = ("tensorkeep", "tensorkeep-sync") if "tensorkeep-sync" in arena.contenders else ()
    ms = medians(arena.compete([Case(name, name, table(scale), drawn) for name in names]))
    return {"Sync ÷ async": ratio(ms.get("tensorkeep-sync"), ms.get("tensorkeep"))}


def _checkpoint_cycles(arena: Arena, scale: Scale) -> dict[str, dict[str, float]]:
    """Steps without a pause from one commit to the third after it.

    With the log, its bound starts the checkpoints. Without, the client does, as many steps apart.
    """
    model = table(scale)
    log_limit = scale.log_limit or max(1 << 30, 2 * scale.rows * model.width * 8)
    interval = log_limit // (scale.batch * (8 + 4 * model.width))
    # A cycle must not repeat its batches, or its checkpoint would have fewer rows to write.
    drawn = Batches(model.rows, scale.batch, interval * 11 // 10)
    results = {}
    for name in ("tensorkeep", "tensorkeep-no-log"):
        options = {"commits": _CYCLES + 1, "seconds": 300}
        if name == "tensorkeep-no-log":
            options["checkpoint_every"] = interval
        case = Case(f"{name}, checkpoint cycles", name, model, drawn, options)
        for timing in arena.compete([case], rounds=1, warm_up=False).values():
            commits = timing.turns[0]["commits"]
            ms = timing.turns[0]["ms"][commits[0] : commits[-1]]
            interval = len(ms) // _CYCLES
            results[name] = {
                _MEAN: fmean(ms),
                "Steps a cycle": interval,
                "Longest step in them, ms": max(ms),
            }
    return results
