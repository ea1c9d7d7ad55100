"""RecordIO files as a data set. Needs `pip install recordio-py`.

data = tk.torch.Files(sorted(Path("clicks").glob("*.recordio")), RecordIOReader(json.loads))

Several formats have this name. In this package's, a record is a varint length and then UTF-8 text.
MXNet's and PaddlePaddle's files differ, and it does not read them.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from recordio import recordio  # type: ignore[import-untyped]

Record = TypeVar("Record")

_STRIDE = 64  # The index has the offset of one record in this many.


class RecordIOReader(Generic[Record]):
    """A record is `parse(text)`. The format has no index, so each file is scanned once for one."""

    def __init__(self, parse: Callable[[str], Record]) -> None:
        self._parse = parse
        self._offsets: dict[str, list[int]] = {}

    def count(self, path: str) -> int:
        offsets, count = [0], 0
        with Path(path).open("rb") as file:
            for count, _ in enumerate(recordio.Scanner(file).scan(), start=1):
                if count % _STRIDE == 0:
                    offsets.append(file.tell())
        self._offsets[path] = offsets
        return count

    def read(self, path: str, start: int, stop: int) -> list[Record]:
        """`Files` has counted the file by now."""
        entry, skipped = divmod(start, _STRIDE)
        with Path(path).open("rb") as file:
            file.seek(self._offsets[path][entry])
            reader = recordio.Reader(file)
            texts = [reader.next() for _ in range(skipped + stop - start)]
        return [self._parse(text) for text in texts[skipped:]]
