"""The other steps that the networked peers take too."""

from ..arena import Arena, Case
from ..contenders import NETWORKED_PEERS
from ..model import Batches, Model
from ..scale import Scale
from ..section import Section, medians, ratio
from . import standard

OURS = ("tensorkeep", "tensorkeep-tcp", "tensorkeep-no-log")
CONTENDERS = (*OURS, *NETWORKED_PEERS)
SMALL_CONTENDERS = ("empty-grpc", *CONTENDERS)
DENSE_CONTENDERS = (*OURS, "tensorflow", "torch-rpc", "torch-rpc-shm")

# The distinct values in each categorical column of Criteo's Display Advertising Challenge.
_CRITEO_ROWS = (
    *(1460, 583, 10_131_227, 2_202_608, 305, 24, 12_517, 633, 3, 93_145, 5683, 8_351_593, 3194),
    *(27, 14_992, 5_461_306, 10, 5652, 2173, 4, 7_046_547, 18, 15, 286_181, 105, 142_572),
)


def small(arena: Arena, scale: Scale) -> Section:
    batches = Batches((scale.rows,), 256, 10 * scale.steps)
    model = standard.table(scale)
    timings = arena.compete([Case(name, name, model, batches) for name in SMALL_CONTENDERS])
    p50 = {name: 1000 * timing.percentile(50) for name, timing in timings.items()}
    section = Section(f"Small step: pull and push {batches.size} of {scale.rows:,} rows")
    for name, timing in timings.items():
        figures = {
            "p50 µs": p50[name],
            "p99 µs": 1000 * timing.percentile(99),
            "p50 ÷ empty calls": ratio(p50[name], p50.get("empty-grpc")),
        }
        section.add(name, arena.contenders[name].title, timing, figures)
    what = "Small step's p50 on one machine ÷ two empty gRPC calls"
    section.at_most(0.7, what, ratio(p50.get("tensorkeep"), p50.get("empty-grpc")))
    return section


def criteo(arena: Arena, scale: Scale) -> Section:
    model = Model("criteo", tuple(min(rows, scale.criteo_most_rows) for rows in _CRITEO_ROWS))
    batches = Batches(model.rows, scale.criteo_batch, scale.steps // 2, "zipf")
    cases = [Case(name, name, model, batches, {"repeats": True}) for name in CONTENDERS]
    title = (
        f"Criteo-shaped step: {batches.size:,} Zipf ids in each of {len(model.rows)} tables, "
        f"{sum(model.rows):,} rows in all"
    )
    section, ms = _beside_peers(arena, title, cases)
    what = "Criteo-shaped step: fastest peer ÷ Tensorkeep, on one machine"
    section.at_least(2.5, what, ratio(standard.fastest_peer(ms), ms.get("tensorkeep")))
    return section


def dense(arena: Arena, scale: Scale) -> Section:
    model = Model("dense", (scale.dense_elements,), width=1, dense=True)
    cases = [Case(name, name, model, options={"steps": 3}) for name in DENSE_CONTENDERS]
    title = f"Dense step: pull and push {scale.dense_elements * 4 >> 20} MiB under Adagrad"
    section, ms = _beside_peers(arena, title, cases)
    for how, peer, ours in (
        ("over TCP", "torch-rpc", "tensorkeep-tcp"),
        ("on shared memory", "torch-rpc-shm", "tensorkeep"),
    ):
        what = f"Dense step's speed ÷ PyTorch RPC's, both {how}"
        section.at_least(1.3, what, ratio(ms.get(peer), ms.get(ours)))
    return section


def _beside_peers(arena: Arena, title: str, cases: list[Case]) -> tuple[Section, dict[str, float]]:
    timings = arena.compete(cases)
    ms = medians(timings)
    section = Section(title)
    for name, timing in timings.items():
        relative = ratio(ms[name], ms.get("tensorkeep"))
        figures = {"Median ms": ms[name], "÷ Tensorkeep, shared memory": relative}
        section.add(name, arena.contenders[name].title, timing, figures)
    return section, ms
