"""Runs the work that is left until the script has ended."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable


def has_failed() -> bool:
    """Whether an exception has ended the script."""
    return hasattr(sys, "last_value") and not hasattr(sys, "ps1")


def exit_on_error(function: Callable[[], object]) -> None:
    """Python would ignore an exception at exit, and the job would take the worker for done."""
    try:
        function()
    except Exception:
        traceback.print_exc()
        sys.stdout.flush()
        os._exit(1)
