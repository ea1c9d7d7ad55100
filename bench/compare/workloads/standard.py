"""The standard step: its median beside the floor and the peers, and its mean with checkpoints."""

from statistics import fmean

from ..arena import Arena, Case
from ..contenders import NETWORKED_PEERS
from ..model import Batches, Model
from ..scale import Scale
from ..section import Section, medians, ratio

_SYNC_TWINS = {"tensorkeep-no-log": "tensorkeep-sync-no-log", "tensorkeep": "tensorkeep-sync"}
CONTENDERS = ("floor", *_SYNC_TWINS, *_SYNC_TWINS.values(), *NETWORKED_PEERS)

_CYCLES = 3


def table(scale: Scale) -> Model:
    return Model("standard", (scale.rows,))


def batches(scale: Scale) -> Batches:
    return Batches((scale.rows,), scale.batch, scale.steps)


def fastest_peer(ms: dict[str, float]) -> float | None:
    return min((ms[name] for name in NETWORKED_PEERS if name in ms), default=None)


def run(arena: Arena, scale: Scale) -> Section:
    names = ("floor", *_SYNC_TWINS, *NETWORKED_PEERS)
    timings = arena.compete([Case(name, name, table(scale), batches(scale)) for name in names])
    ms = medians(timings)
    arena.keep_only(_SYNC_TWINS)
    sync = _sync_mode(arena, scale)
    arena.keep_only(_SYNC_TWINS)
    cycles = _checkpoint_cycles(arena, scale)

    section = Section(f"Standard step: pull and push {scale.batch:,} of {scale.rows:,} rows")
    floor, peer = ms.get("floor"), fastest_peer(ms)
    for name, timing in timings.items():
        figures = {"Median ms": ms[name], "÷ floor": ratio(ms[name], floor)}
        figures |= sync.get(name, {})
        figures |= cycles.get(name, {})
        section.add(name, arena.contenders[name].title, timing, figures)
    for name, label, most, least in (
        ("tensorkeep-no-log", "no log", 1.1, 2.5),
        ("tensorkeep", "default log", 1.4, 2.0),
    ):
        section.at_most(most, f"Standard step, {label}, ÷ floor", ratio(ms.get(name), floor))
        what = f"Standard step: fastest networked peer ÷ Tensorkeep, {label}"
        section.at_least(least, what, ratio(peer, ms.get(name)))
    return section


def _sync_mode(arena: Arena, scale: Scale) -> dict[str, dict[str, float | None]]:
    """In turns with async mode, once the peers have gone: memory would be short for all at once."""
    drawn = Batches((scale.rows,), scale.batch, scale.steps // 2)
    names = [name for pair in _SYNC_TWINS.items() if pair[1] in arena.contenders for name in pair]
    ms = medians(arena.compete([Case(name, name, table(scale), drawn) for name in names]))
    return {
        name: {
            "Sync mode, median ms": ms.get(twin),
            "Sync ÷ async": ratio(ms.get(twin), ms.get(name)),
        }
        for name, twin in _SYNC_TWINS.items()
    }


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
                f"Mean ms over {_CYCLES} checkpoint cycles": fmean(ms),
                "Steps a cycle": interval,
                "Longest step in them, ms": max(ms),
            }
    return results
