"""What a script prints and saves, in a job where several processes run it."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

import torch

_SHOWN_BYTES = 8192


class Silence:
    """Holds back the output of a rank that is catching up, as its predecessor has printed it."""

    def __init__(self) -> None:
        _flush()
        self._held = tempfile.TemporaryFile()  # noqa: SIM115 (closed by end)
        self._originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        for descriptor in self._originals:
            os.dup2(self._held.fileno(), descriptor)

    def end(self, *, show_last: bool = False) -> None:
        _flush()
        for descriptor, original in self._originals.items():
            os.dup2(original, descriptor)
            os.close(original)
        with self._held as held:
            if show_last:
                held.seek(max(0, held.seek(0, os.SEEK_END) - _SHOWN_BYTES))
                os.write(2, held.read())


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


class SavedFiles:
    """Makes `torch.save` safe while other ranks load the same path, or have saved a later model.

    A file appears whole. What a rank saves while `behind` is its own until it has caught up.
    """

    def __init__(self, *, behind: bool) -> None:
        self._behind = behind
        self._drafts: dict[Path, Path] = {}
        save, load = torch.save, torch.load

        @functools.wraps(save)
        def save_whole(obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
            path = _path_of(f)
            if path is None or (path.exists() and not path.is_file()):
                return save(obj, f, *args, **kwargs)
            draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
            try:
                with draft.open("wb") as file:
                    save(obj, file, *args, **kwargs)
                draft.replace(self._drafts.setdefault(path, draft) if self._behind else path)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise
            if self._behind:
                # The script may go on to look for the file.
                with contextlib.suppress(OSError):
                    os.link(self._drafts[path], path)
            return None

        @functools.wraps(load)
        def load_own(f: Any, *args: Any, **kwargs: Any) -> Any:
            path = _path_of(f)
            return load(f if path is None else self._drafts.get(path, f), *args, **kwargs)

        torch.save, torch.load = save_whole, load_own

    def caught_up(self) -> None:
        self._behind = False
        while self._drafts:
            path, draft = self._drafts.popitem()
            draft.replace(path)
            draft.unlink(missing_ok=True)  # If both names were of one file, both are still there.


def _path_of(target: object) -> Path | None:
    return Path(target).resolve() if isinstance(target, str | os.PathLike) else None
