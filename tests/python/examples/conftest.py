import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from launched_job import EXAMPLES, LaunchedJob

sys.path.insert(0, str(EXAMPLES))


@pytest.fixture(scope="module")
def launch(
    program: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., LaunchedJob]]:
    """`launch(flags, script, *arguments)` starts `tensorkeep train` in a folder of its own."""
    with ExitStack() as jobs:

        def start(flags: str, script: str, *arguments: str | Path) -> LaunchedJob:
            command = [sys.executable, EXAMPLES / script, *arguments]
            job = LaunchedJob(program, tmp_path_factory.mktemp("example"), flags.split(), command)
            jobs.callback(job.close)
            return job

        yield start
