"""Runs first in every Python process of the tests, as ctest puts this folder on PYTHONPATH."""

import gc

# The tests start well over a hundred processes that import torch. At the usual threshold, each
# spends a quarter of its time looking for cycles among the objects that the import makes.
gc.set_threshold(100_000)
