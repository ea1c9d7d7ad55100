"""Turns Parquet files into CSV for the command, which has this text built in and runs it alone.

Standard input is a socket. A request is the file's name and then a path to its bytes, each ended by
a NUL. The reply is in pieces, each after its size and the number of the file's bytes that have been
read. A size of 0 ends the text, and a negative one is that of an error's message.
"""

import itertools
import os
import signal
import socket
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

PIECE_BYTES = 256 << 10
BATCH_CELLS = 1 << 18
BEFORE_ITEM = "\x1f"
A_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
MISSING = "\\N"


def partition_of(path: Path) -> dict[str, str]:
    """The columns that Spark and Hive put in folders' names, as in day=2024-03-04/part-0."""
    folders = itertools.takewhile(lambda name: "=" in name, reversed(path.parent.parts))
    pairs = (unquote(name).split("=", 1) for name in reversed(list(folders)))
    return {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def flattened(table: Any) -> Any:
    """Each field of a struct becomes a column."""
    import pyarrow as pa

    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def as_cells(column: Any) -> Any:
    """A column of a type that Arrow writes as CSV."""
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = column.type
    if pa.types.is_dictionary(kind):
        return as_cells(column.dictionary_decode())
    if hasattr(kind, "value_type") and not pa.types.is_map(kind):
        lists = column.cast(pa.list_(kind.value_type))
        items = as_cells(lists.values).cast(pa.string()).fill_null("")
        joined = pc.binary_join(pa.ListArray.from_arrays(lists.offsets, items), BEFORE_ITEM)
        return pc.binary_join_element_wise("", joined, BEFORE_ITEM)
    if pa.types.is_duration(kind):
        return pc.divide(
            column.cast(pa.int64()).cast(pa.float64(), safe=False), A_SECOND[kind.unit]
        )
    if pa.types.is_float32(kind) and (pc.max(pc.abs(column)).as_py() or 0) > 1 << 24:
        # In float notation, so that ids that have been rounded are noticed.
        text = column.cast(pa.float64()).cast(pa.string())
        return pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    if pa.types.is_temporal(kind) or pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowException:  # Bytes that are not text, or a map.
        return pa.array([None if x is None else str(x) for x in column.to_pylist()], pa.string())


def text_of(path: Path, contents: Path) -> Iterator[tuple[bytes, int]]:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    with contents.open("rb") as file:
        parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
        size, done = contents.stat().st_size, 0
        for batch in parquet.iter_batches(1 + BATCH_CELLS // max(1, parquet.metadata.num_columns)):
            table = flattened(pa.Table.from_batches([batch]))
            names, columns = table.column_names, [as_cells(c.combine_chunks()) for c in table]
            for name, value in partition_of(path).items():
                if name not in names:
                    names.append(name)
                    columns.append(pa.repeat(value, len(table)))
            # A row without any value is a record all the same, which an empty line is not.
            first = columns[0].cast(pa.string()).fill_null("")
            columns[0] = pa.compute.if_else(pa.compute.equal(first, ""), MISSING, first)
            text = pa.BufferOutputStream()
            options = pyarrow.csv.WriteOptions(include_header=done == 0)
            pyarrow.csv.write_csv(pa.table(columns, names), text, options)
            done += len(table)
            yield text.getvalue().to_pybytes(), size * done // max(done, parquet.metadata.num_rows)


def answer(path: Path, contents: Path, master: socket.socket) -> None:
    try:
        for text, read in text_of(path, contents):
            for start in range(0, len(text), PIECE_BYTES):
                piece = text[start : start + PIECE_BYTES]
                master.sendall(struct.pack("=qQ", len(piece), read) + piece)
        message = ""
    except ImportError:
        message = (
            f"reading Parquet needs pyarrow: run `{sys.executable} -m pip install pyarrow`, or set "
            "TENSORKEEP_PYTHON to a Python that has it"
        )
    except Exception as error:
        message = f"Arrow cannot read it as Parquet: {str(error)[:500]}"
    encoded = message.encode(errors="replace")
    master.sendall(struct.pack("=qQ", -len(encoded), 0) + encoded)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command ends this process.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    master, request = socket.socket(fileno=0), b""
    while received := master.recv(4096):
        request += received
        if request.count(b"\0") == 2:
            path, contents, _ = os.fsdecode(request).split("\0")
            answer(Path(path), Path(contents), master)
            request = b""


if __name__ == "__main__":
    main()
