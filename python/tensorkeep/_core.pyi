# The native module, built from python/*.cc. Arrays must be C-contiguous.
from collections.abc import Sequence
from typing import Literal, Self, TypeAlias, final

import numpy as np
import numpy.typing as npt

_Floats: TypeAlias = npt.NDArray[np.float32]
_Ids: TypeAlias = npt.NDArray[np.int64]

# These four exist only for type checkers.
Cuts: TypeAlias = tuple[_Ids, bool]  # The offsets of bags, and whether they stand for means.
RowRead: TypeAlias = tuple[Tensor, _Ids, Cuts | None, _Floats]
Change: TypeAlias = tuple[Tensor, _Ids | None, Cuts | None, _Floats | None]
Part: TypeAlias = tuple[str, _Ids]

VERSION: str
OPTIMIZERS: list[str]

@final
class OptimizerSpec:
    learning_rate: float
    weight_decay: float
    momentum: float
    dampening: float
    learning_rate_decay: float
    initial_accumulator: float
    epsilon: float
    alpha: float
    beta1: float
    beta2: float
    beta: float
    l1: float
    l2: float
    centered: bool
    def __init__(self, kind: str, /) -> None: ...
    @property
    def kind(self) -> str: ...
    def validate(self) -> None: ...

@final
class InitializerSpec:
    @staticmethod
    def zeros() -> InitializerSpec: ...
    @staticmethod
    def constant(value: float, /) -> InitializerSpec: ...
    @staticmethod
    def uniform(low: float, high: float, /) -> InitializerSpec: ...
    @staticmethod
    def normal(mean: float, std: float, /) -> InitializerSpec: ...

@final
class Retention:
    def __init__(
        self, admit_after: int, evict_after: int, max_rows: int, max_counters: int, /
    ) -> None: ...
    def validate(self) -> None: ...

@final
class TensorSpec:
    @staticmethod
    def table(
        name: str,
        dim: int,
        optimizer: OptimizerSpec,
        initializer: InitializerSpec,
        storage: str,
        retention: Retention,
        /,
    ) -> TensorSpec: ...
    @staticmethod
    def dense(
        name: str, shape: Sequence[int], optimizer: OptimizerSpec, initializer: InitializerSpec, /
    ) -> TensorSpec: ...
    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def is_table(self) -> bool: ...
    @property
    def learning_rate(self) -> float: ...

@final
class ReadAt:
    @staticmethod
    def minimum(version: int, /) -> ReadAt: ...
    @staticmethod
    def fixed(version: int, /) -> ReadAt: ...

@final
class StepSlot:
    def __init__(
        self, step: int, slot: int, slot_count: int, records: int, minibatch: bool, /
    ) -> None: ...

@final
class StreamPosition:
    def __init__(self, stream: int, sequence: int, /) -> None: ...

@final
class Tensor: ...

@final
class DenseCopy:
    def __init__(self, tensor: Tensor, /) -> None: ...

@final
class ModelReader:
    def __iter__(self) -> Self: ...
    # The tensor, the version, a table's ids, a dense tensor's offset, and the flattened values.
    def __next__(self) -> tuple[TensorSpec, int, _Ids, int, _Floats]: ...

@final
class PendingVersion:
    def result(self) -> int: ...

# Does a read of bags without the shards. Its ids are places in `rows`.
def pool(read: RowRead, rows: _Floats, /) -> None: ...
@final
class Client:
    def __init__(
        self,
        address: str,
        timeout: float,
        connect_timeout: float,
        transfer: str,
        credentials: tuple[str, ...] | None,
        /,
    ) -> None: ...
    def close(self) -> None: ...
    @property
    def inherited(self) -> bool: ...
    def check_usable(self) -> None: ...
    # The mode, the seed and the shard count.
    def settings(self) -> tuple[Literal["sync", "async"], int, int]: ...
    def declare(self, spec: TensorSpec, values: _Floats | None, /) -> Tensor: ...
    def drop(self, table: str, /) -> None: ...
    def pull(
        self,
        rows: Sequence[RowRead],
        dense: Sequence[tuple[DenseCopy, _Floats]],
        at: ReadAt,
        exact: bool,
        /,
    ) -> int: ...
    def push(
        self,
        presets: Sequence[Change],
        gradients: Sequence[Change],
        edits: Sequence[Change],
        rates: Sequence[tuple[Tensor, float]],
        computed_at: int | None,
        id: StepSlot | StreamPosition | None,
        /,
    ) -> int: ...
    # Goes on in the background until its result is dropped. It may overtake a started push.
    def start_pull(
        self, reads: tuple[list[RowRead], list[tuple[DenseCopy, _Floats]]], at: ReadAt, /
    ) -> PendingVersion: ...
    # Whether any shard that was asked has rows on disk.
    def look_ahead(self, rows: Sequence[tuple[Tensor, _Ids]], /) -> bool: ...
    # Raises at once if the update is invalid. All other calls wait until the push has ended.
    def start_push(
        self,
        presets: Sequence[Change],
        gradients: Sequence[Change],
        edits: Sequence[Change],
        rates: Sequence[tuple[Tensor, float]],
        computed_at: int | None,
        id: StepSlot | StreamPosition,
        /,
    ) -> PendingVersion: ...
    def resend(self) -> int: ...
    def lowest_version(self) -> int: ...
    def checkpoint(self, tag: str, move: bool, /) -> int: ...
    def tensors(self) -> list[TensorSpec]: ...
    def count_rows(self, table: Tensor, at: ReadAt, /) -> int: ...
    def search(self, table: Tensor, query: Query, at: ReadAt, /) -> Found: ...
    def model_digest(self, at: ReadAt, /) -> str: ...
    def read_model(self, at: ReadAt, parts: Sequence[Part], /) -> ModelReader: ...

# The vectors, k, whether the score is the cosine, the excluded ids, and their counts.
Query: TypeAlias = tuple[_Floats, int, bool, _Ids, npt.NDArray[np.uint32]]
# The ids, the scores, and how many each query has.
Found: TypeAlias = tuple[_Ids, _Floats, int]
# A name, the UTF-8 text of the cells, and where each of those begins and the last ends.
Column: TypeAlias = tuple[str, bytes, _Ids]

@final
class ScanPosition:
    def __init__(self) -> None: ...

@final
class Checkpoint:
    def __init__(self, directory: bytes, tag_or_number: str | None, /) -> None: ...
    def close(self) -> None: ...
    @property
    def version(self) -> int: ...
    @property
    def tags(self) -> list[str]: ...
    # Each with its number of blocks.
    def tensors(self) -> list[tuple[TensorSpec, int]]: ...
    def read_rows(self, table: TensorSpec, ids: _Ids, out: _Floats, /) -> None: ...
    def read_dense(self, dense: TensorSpec, out: _Floats, /) -> None: ...
    def scan(self, table: TensorSpec, position: ScanPosition, /) -> tuple[_Ids, _Floats]: ...
    def search(self, table: str, query: Query, /) -> Found: ...
    def predict(self, columns: Sequence[Column], date_order: str, /) -> _Floats: ...

class StageSpec:
    kind: str
    records: int
    batch_size: int
    epochs: int
    batches_per_step: int
    batches_per_task: int
    shuffle: str
    all_reduce: bool
    first_version: int
    data: str
    first_workers: int
    follows: bool

class RunState:
    stages: int
    first_version: int | None
    first_workers: int
    workers: int
    finished_ranks: list[int]
    read_only: bool

class StageReport:
    def __init__(
        self,
        task: int,
        mean_loss: float | None,
        sums: dict[str, tuple[list[int], bytes]],
        version: int,
        records: int = 0,
        scores: list[float] = ...,
    ) -> None: ...

class FileQuestion:
    ticket: int
    path: bytes

class FileWindow:
    path: bytes
    source: int
    first_record: int
    records: int

class StageTask:
    index: int
    epoch: int
    first_batch: int
    batch_count: int
    version: int | None
    slot: int
    slot_count: int
    stream: int | None
    save: bool
    window: FileWindow

class StageReply:
    question: FileQuestion | None
    tasks: list[StageTask]
    first_version: int
    first_step: int
    regroup: bool
    done: bool
    version: int
    sums: dict[str, tuple[list[int], bytes]]

class StageRequest:
    def __init__(
        self,
        stage: int,
        spec: StageSpec,
        finished: StageReport | None,
        held: list[int],
        more: bool,
        wait: bool,
        stop: bool,
    ) -> None: ...
    def answer(self, ticket: int, records: int, error: str, /) -> None: ...

@final
class PendingReply:
    def result(self) -> StageReply: ...

class GroupPlace:
    generation: int
    rank: int
    size: int
    store_address: str
    source: int | None
    version: int
    done: bool

class ScriptSession:
    def __init__(self, address: str, worker: int | None, run: str) -> None: ...
    # None at `tensorkeep serve`.
    def get_run(self) -> RunState | None: ...
    def next(self, request: StageRequest, /) -> StageReply: ...
    def start_next(self, request: StageRequest, /) -> PendingReply: ...
    def join_group(
        self, stage: int, spec: StageSpec, after: int, store_address: str, state_version: int | None
    ) -> GroupPlace: ...
    def publish(self, stage: int, metrics: dict[str, float], /) -> None: ...
    def close(self) -> None: ...
