"""Who takes part, and how each is started."""

from dataclasses import dataclass, field, replace

from .paths import PROGRAMS, PYTHON_PACKAGE, ROOT, python_of

# Tensorkeep asks for huge pages and keeps large freed blocks, so its peers get the same.
_PEER_ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432"
    ":glibc.malloc.trim_threshold=1073741824",
    "THP_MEM_ALLOC_ENABLE": "1",  # PyTorch's.
    "MALLOC_CONF": "thp:always",  # For Redis, which uses jemalloc.
    "TF_CPP_MIN_LOG_LEVEL": "2",
}
PYTHON_PATH = f"{ROOT / 'bench'}:{PYTHON_PACKAGE}"


@dataclass(frozen=True)
class Contender:
    title: str
    command: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)
    venv: str | None = None  # A file of requirements/, if the project's venv will not do.
    debian_package: str | None = None
    has_rows: bool = True
    # False for a program that is run anew for each turn, and prints {"floor_ms": ...}.
    serves: bool = True
    # Whether it keeps cores busy while it waits, and so has to be stopped between its turns.
    spins: bool = False


def _program(name: str, *arguments: str) -> tuple[str, ...]:
    return (str(PROGRAMS / name), *arguments)


def _peer(
    title: str,
    module: str,
    venv: str | None = None,
    debian_package: str | None = None,
    **settings: str,
) -> Contender:
    command = (str(python_of(venv)), "-m", f"compare.peers.{module}")
    environment = {"PYTHONPATH": PYTHON_PATH, **_PEER_ENVIRONMENT, **settings}
    return Contender(title, command, environment, venv, debian_package)


def all_contenders(log_limit: int | None = None) -> dict[str, Contender]:
    def cluster(title: str, mode: str, logged: bool, *more: str, tcp: bool = False) -> Contender:
        flags = [f"--mode={mode}", *more]
        if not logged:
            flags.append("--durability=none")
        elif log_limit:
            flags.append(f"--log-limit={log_limit}")
        environment = {"TENSORKEEP_NO_SHARED_MEMORY": "1"} if tcp else {}
        return Contender(title, _program("cluster_driver", *flags), environment)

    python_client = (str(python_of(None)), "-m", "compare.peers.tensorkeep_python")
    return {
        "floor": Contender("Floor", _program("floor"), has_rows=False, serves=False),
        "tensorkeep": cluster("Tensorkeep, shared memory", "async", True),
        "tensorkeep-tcp": cluster("Tensorkeep, TCP", "async", True, tcp=True),
        "tensorkeep-no-log": cluster("Tensorkeep, shared memory, no log", "async", False),
        "tensorkeep-sync": cluster("Tensorkeep, sync", "sync", True),
        "tensorkeep-disk": cluster("--durability disk", "async", True, "--durability=disk"),
        "tensorkeep-4": cluster("4 shards", "async", True, "--ps=4"),
        "tensorkeep-16": cluster("16 shards", "async", True, "--ps=16"),
        "tensorkeep-python": Contender(
            "Tensorkeep from Python, no log", python_client, {"PYTHONPATH": PYTHON_PATH}
        ),
        "tensorflow": _peer("TensorFlow parameter server", "tensorflow_ps"),
        "tfra": _peer("TensorFlow Recommenders Addons", "tfra_ps", venv="tfra"),
        # Idle OpenMP threads would spin on the cores that the other process needs.
        "torch-rpc": _peer(
            "PyTorch RPC, TCP", "torch_rpc", OMP_WAIT_POLICY="PASSIVE", ONLY_TCP="1"
        ),
        "torch-rpc-shm": replace(
            _peer("PyTorch RPC, shared memory", "torch_rpc", OMP_WAIT_POLICY="PASSIVE"), spins=True
        ),
        "redis": _peer("Redis", "redis_rows", debian_package="redis-server"),
        "empty-grpc": Contender("Two empty gRPC calls", _program("grpc_driver"), has_rows=False),
        "tensorkeep-kernels": Contender("Tensorkeep's kernels", _program("kernel_driver")),
        "stream": Contender("Bare streaming loop", _program("stream_driver")),
        "torch": _peer("PyTorch in process", "torch_local"),
        "fbgemm": _peer("FBGEMM", "fbgemm_tables", venv="fbgemm"),
    }


NETWORKED_PEERS = ("tensorflow", "tfra", "torch-rpc", "torch-rpc-shm", "redis")
