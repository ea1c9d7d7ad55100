"""Turns a table in memory into the cells that it would have as a Parquet file."""

from typing import Any

import numpy as np

from tensorkeep import _core
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._parquet_to_csv import as_cells, flattened


def columns_of(frame: Any) -> "list[_core.Column]":
    try:
        import pyarrow as pa
    except ImportError:
        raise ImportError("scoring a table needs pyarrow: run `pip install pyarrow`") from None
    try:
        is_pandas = hasattr(frame, "iloc") and hasattr(frame, "columns")
        table = flattened(_from_pandas(frame) if is_pandas else pa.table(frame))
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InvalidArgumentError(
            f"give a pandas or Arrow table, or a dict of columns: {error}"
        ) from error
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = as_cells(column.combine_chunks()).cast(pa.large_string()).fill_null("")
        _, starts, text = cells.buffers()
        offsets = np.frombuffer(starts, np.int64)[cells.offset :][: len(cells) + 1]
        columns.append((name, b"" if text is None else text.to_pybytes(), offsets))
    return columns


def _from_pandas(frame: Any) -> Any:
    import pyarrow as pa

    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    # pandas numbers the columns of a file without a header from 0.
    numbered = all(isinstance(name, int | np.integer) for name in frame.columns)
    columns = []
    for _, series in frame.items():
        try:
            columns.append(pa.array(series))
        except (pa.ArrowException, OverflowError):  # Its values are of several types.
            columns.append(pa.array(series.map(str, na_action="ignore")))
    return pa.table(columns, [str(name + 1 if numbered else name) for name in frame.columns])
