import pytest

import tensorkeep as tk
from tensorkeep.torch._ranks import prepare


@pytest.fixture(scope="module")
def embedded():
    """A job of this process's, as `prepare` starts one. Returns its rank."""
    prepare._process.cache_clear()
    tk.torch.prepare()
    rank = prepare._process().rank()
    yield rank
    rank.close()
    prepare._process.cache_clear()
