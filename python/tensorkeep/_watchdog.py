"""Ends a cluster's master once the Python process that started both has gone.

Usage: python _watchdog.py PARENT_PID MASTER_PID

The kernel's parent-death signal follows a thread, not a process, and a pipe would be held open by
the parent's forks.
"""

import contextlib
import os
import signal
import sys
import time

if __name__ == "__main__":
    parent, master = map(int, sys.argv[1:])
    while os.getppid() == parent:
        time.sleep(0.1)
    with contextlib.suppress(ProcessLookupError):
        os.kill(master, signal.SIGTERM)
