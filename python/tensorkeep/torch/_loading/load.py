"""The way in for a model that only scores."""

from __future__ import annotations

import os
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from tensorkeep._arrays import as_count
from tensorkeep._credentials import Credentials
from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep.torch._common.read_only import LOADED
from tensorkeep.torch._loading import modules
from tensorkeep.torch._loading.directory import BUCKET, Directory
from tensorkeep.torch._loading.entries import Entries
from tensorkeep.torch._loading.export import Export
from tensorkeep.torch._loading.follower import Follower
from tensorkeep.torch._loading.following import follow as make_follow
from tensorkeep.torch._loading.saved import Source
from tensorkeep.torch._loading.server import Server
from tensorkeep.torch._loading.snapshot import read_dense, take_snapshot
from tensorkeep.torch._loading.table import RowReader, SavedTable

Models = TypeVar("Models", bound=nn.Module | Sequence[nn.Module])


def load(
    model: Models,
    source: str | os.PathLike[str],
    version: int | str | None = None,
    *,
    follow: bool | None = None,
    prefix: str = "",
    rename: Callable[[str], str] | None = None,
    credentials: Credentials | None = None,
    timeout: float = 60.0,
) -> Models:
    """Gives `model` a job's weights, read-only and in eval mode, and returns it.

    `source` is a job directory, a mirror, an `s3://` address, or the `host:port` of `serve`.
    `version` is a number or a tag, by default the newest. With `follow` the model moves to each
    new version, and each call sees one. That is the default on `serve`, unless `version` is given.

    `model` may be on the meta device, or be a list of the models that were prepared together.
    `prefix` is that of `job.optimizer`, and `rename` maps a tensor's name to its name in the job.
    `credentials` are for `serve`, and `timeout` is how many seconds a call waits for it.
    """
    models = _as_list(model)
    entries = Entries(models, prefix, rename)
    stateful = modules.stateful_modules(models, entries)
    modules.check_can_load(stateful)
    present = {entry: entry.places[0].get() for entry in entries}
    aliases = modules.find_aliases(models, present)
    if _is_export(source):
        raise InvalidArgumentError(
            f"{source} is a file. Give an export to tk.torch.read_state_dict, and its result to "
            "the model's load_state_dict"
        )
    if follow and _as_number(version) is not None:
        raise InvalidArgumentError(f"version {version} never changes: leave out follow or version")
    opened = _open(source, version, timeout, credentials)
    if follow is None:
        follow = isinstance(opened, Server) and version is None
    snapshot = take_snapshot(entries, opened, present)

    # Nothing below can be refused, so an error leaves the model as it was.
    for each in models:
        each.eval()
    follower = Follower(entries, opened, snapshot, timeout) if follow else None
    modules.install(modules.Loaded(stateful, snapshot.version, follower), snapshot.tensors, aliases)
    if follower is not None:
        make_follow(follower, stateful, entries, aliases)
        follower.start()
    return model


def read_state_dict(
    model: nn.Module,
    source: str | os.PathLike[str],
    version: int | str | None = None,
    *,
    prefix: str = "",
    rename: Callable[[str], str] | None = None,
    credentials: Credentials | None = None,
    timeout: float = 60.0,
) -> dict[str, Any]:
    """Reads one version into memory, as plain tensors that `model.load_state_dict` takes.

    It takes the arguments of `load`, and leaves `model` as it is. `source` may also be a file of
    `tensorkeep checkpoint export`, or the `.index.json` of one in parts.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgumentError("read_state_dict takes one module; choose it with prefix=")
    entries = Entries([model], prefix, rename)
    if not _is_export(source):
        saved = _open(source, version, timeout, credentials).open()
    elif version is None:
        saved = Export(Path(source))
    else:
        raise InvalidArgumentError(f"{source} has one version: leave out version")
    like = {entry: entry.places[0].get() for entry in entries}
    names = entries.find_in(saved)
    dense = read_dense(saved, {e: n for e, n in names.items() if not saved.specs[n].is_table}, like)
    state: dict[str, Any] = {}
    for entry in entries:
        value: Any
        if entry not in names:
            value = torch.empty_like(like[entry], device="cpu")
        elif entry in dense:
            value = dense[entry].to(like[entry].dtype)
        elif (table := SavedTable(RowReader(saved), names[entry], entry)).size is not None:
            value = table.all_rows().to(like[entry].dtype)
        else:
            ids, rows = map(torch.from_numpy, table.written_rows())
            value = OrderedDict(ids=ids, rows=rows)
        state.update({place.key: value for place in entry.places})
    return state


def last_version(model: nn.Module) -> int:
    """The version that answered the last call of a loaded model in this thread or asyncio task.

    Before any call, it is the version that the model has.
    """
    loaded = _loaded(model)
    return loaded.follower.last_version() if loaded.follower else loaded.first_version


@contextmanager
def pinned(model: nn.Module) -> Iterator[int]:
    """In `with pinned(model) as version:`, this thread or asyncio task sees that one version.

    Others move on. If `serve` or a bucket loses the version meanwhile, a read raises.
    """
    loaded = _loaded(model)
    if loaded.follower is None:
        yield loaded.first_version
    else:
        with loaded.follower.pin() as snapshot:
            yield snapshot.version


def _loaded(model: nn.Module) -> modules.Loaded:
    parts = (part for each in _as_list(model) for part in each.modules())
    loaded: modules.Loaded | None = next(
        (vars(p)[LOADED] for p in parts if LOADED in vars(p)), None
    )
    if loaded is None:
        raise StateError(f"this {type(model).__name__} has not been through tk.torch.load")
    return loaded


def _as_list(model: object) -> list[nn.Module]:
    models = list(model) if isinstance(model, list | tuple) else [model]
    for each in models:
        if not isinstance(each, nn.Module):
            raise InvalidArgumentError(f"a model is an nn.Module, not a {type(each).__name__}")
    return models


def _is_export(source: str | os.PathLike[str]) -> bool:
    path = Path(source)
    return path.is_file() or (path.suffix in (".safetensors", ".json") and not path.is_dir())


def _as_number(version: int | str | None) -> int | None:
    if isinstance(version, str):
        return int(version) if version.isdecimal() else None
    return None if version is None else as_count(version, "version")


def _open(
    source: str | os.PathLike[str],
    version: int | str | None,
    timeout: float,
    credentials: Credentials | None,
) -> Source:
    if isinstance(source, str) and source.startswith(BUCKET):
        return Directory(source, version)
    if (
        not isinstance(source, str)
        or not re.fullmatch(r"[^/]+:\d+", source)
        or Path(source).exists()
    ):
        if "://" in str(source):
            raise InvalidArgumentError(f"{source} is no directory, s3:// address or host:port")
        return Directory(str(Path(source).absolute()), version)  # The process may change folders.
    if version is not None and _as_number(version) is None:
        raise InvalidArgumentError(
            f"`tensorkeep serve` knows versions by number only. Start it with --version {version} "
            "and give none here, or load the job directory"
        )
    return Server(source, _as_number(version), timeout, credentials)
