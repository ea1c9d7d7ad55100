import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from parquet_reader import ParquetReader
from recordio import recordio
from recordio_reader import RecordIOReader

import tensorkeep as tk

RECORDS = [{"item": number, "text": "é" * number} for number in range(328)]
PARTS = [RECORDS[:200], [], RECORDS[200:]]
GROUP = 50

Files = tk.torch.Files[dict[str, Any]]


def write_parquet(path: Path, records: list[dict[str, Any]]) -> Path:
    schema = pa.schema({"item": pa.int64(), "text": pa.string()})
    pq.write_table(pa.Table.from_pylist(records, schema), path, row_group_size=GROUP)
    return path


def write_recordio(path: Path, records: list[dict[str, Any]]) -> Path:
    with path.open("wb") as file:
        for record in records:
            recordio.Writer(file).write(json.dumps(record, ensure_ascii=False))
    return path


@pytest.fixture(params=["parquet", "recordio"])
def files(request: pytest.FixtureRequest, tmp_path: Path) -> Files:
    write, reader = {
        "parquet": (write_parquet, ParquetReader()),
        "recordio": (write_recordio, RecordIOReader(json.loads)),
    }[request.param]
    return Files([write(tmp_path / str(i), part) for i, part in enumerate(PARTS)], reader)


@pytest.fixture
def job(sync_cluster: tk.LocalCluster) -> Iterator[tk.torch.Job]:
    with tk.torch.Job(sync_cluster.address) as joined:
        yield joined


def test_any_range_reads_as_it_was_written(files: Files) -> None:
    assert len(files) == len(RECORDS)
    edges = [0, 1, 49, 50, 51, 63, 64, 65, 128, 199, 200, 201, 327, 328]
    for start in edges:
        for stop in edges:
            assert files.__getitems__(range(start, stop)) == RECORDS[start:stop]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_shuffled_epoch_has_each_record_once(
    files: Files, job: tk.torch.Job, num_workers: int
) -> None:
    batches = job.batches(files, 16, shuffle=True, batches_per_task=2, num_workers=num_workers)
    items = [item for batch in batches for item in batch["item"].tolist()]
    assert items != sorted(items) == [*range(len(RECORDS))]


def test_parquet_reads_only_the_groups_and_columns_that_it_needs(tmp_path: Path) -> None:
    path = write_parquet(tmp_path / "clicks.parquet", RECORDS)
    footer = pq.read_metadata(path)
    content = bytearray(path.read_bytes())
    for group in range(footer.num_row_groups):
        for column in range(footer.num_columns):
            if column != 0 or group not in (1, 2):
                chunk = footer.row_group(group).column(column)
                size = chunk.total_compressed_size
                content[chunk.dictionary_page_offset : chunk.dictionary_page_offset + size] = bytes(
                    size
                )
    path.write_bytes(content)

    reader = ParquetReader(["item"])
    wanted = range(GROUP, 3 * GROUP)
    assert [*reader.read(str(path), wanted.start, wanted.stop)] == [{"item": i} for i in wanted]
    with pytest.raises(OSError, match="page header"):
        next(reader.read(str(path), 0, 1))
