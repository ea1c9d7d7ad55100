"""Every update rule that the shards have can be chosen, from Python and from the command."""

import subprocess
from pathlib import Path

import tensorkeep as tk
from tensorkeep import _core


def test_every_rule_has_an_exported_class() -> None:
    exported = [getattr(tk, name) for name in tk.__all__]
    optimizers = [
        cls()
        for cls in exported
        if isinstance(cls, type) and issubclass(cls, tk.Optimizer) and cls is not tk.Optimizer
    ]
    optimizers += [tk.SGD(momentum=0.9), tk.SGD(momentum=0.9, nesterov=True), tk.Adam(amsgrad=True)]
    missing = set(_core.OPTIMIZERS) - {optimizer._spec().kind for optimizer in optimizers}
    assert not missing, "add a class to _optimizers.py, and export it from __init__.py"


def test_the_help_of_train_lists_every_rule() -> None:
    program = Path(_core.__file__).parent / "bin" / "tensorkeep"
    words = subprocess.check_output([program, "train", "--help"], text=True, timeout=60).split()
    assert set(_core.OPTIMIZERS) <= {word.strip(",.") for word in words}
