"""The workloads, in the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass

from ..arena import Arena
from ..scale import Scale
from ..section import Section
from . import kernels, networked, scaling, script, standard, training, variants


@dataclass(frozen=True)
class Workload:
    run: Callable[[Arena, Scale], Section]
    contenders: tuple[str, ...]
    # Whether it keeps the servers of the workload before, so as not to fill their tables again.
    # Otherwise they are stopped, to make room.
    inherits: bool = False


_NO_LOG = ("tensorkeep-no-log",)

WORKLOADS = {
    "script": Workload(script.run, script.CONTENDERS),
    "delay": Workload(script.delay, ("tensorkeep",)),
    "small": Workload(networked.small, networked.SMALL_CONTENDERS),
    "standard": Workload(standard.run, standard.CONTENDERS, inherits=True),
    "precision": Workload(variants.precision, ("tensorkeep-tcp", *_NO_LOG), inherits=True),
    "python": Workload(variants.python, (*_NO_LOG, "tensorkeep-python"), inherits=True),
    "pooled": Workload(variants.pooled, _NO_LOG, inherits=True),
    "clients": Workload(scaling.clients, _NO_LOG, inherits=True),
    "widths": Workload(scaling.widths, _NO_LOG, inherits=True),
    "shards": Workload(scaling.shards, (*scaling.SHARD_COUNTS,)),
    "pushes": Workload(scaling.pushes, (*scaling.DURABILITIES,)),
    "criteo": Workload(networked.criteo, networked.CONTENDERS),
    "dense": Workload(networked.dense, networked.DENSE_CONTENDERS, inherits=True),
    "insert": Workload(scaling.insert, scaling.INSERT_CONTENDERS),
    "rows": Workload(scaling.rows, _NO_LOG),
    "adam": Workload(kernels.adam, kernels.ADAM_CONTENDERS),
    "sparse": Workload(kernels.sparse, kernels.SPARSE_CONTENDERS, inherits=True),
    "deepfm": Workload(training.deepfm, ()),
}
