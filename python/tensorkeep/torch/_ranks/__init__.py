"""Runs an ordinary script as the ranks of DistributedDataParallel would.

Each rank is a process that takes every step, so the script's own counters, schedulers and
generators mean what they always did. Its replacement runs the script from the top and *catches up*:
loops run on stand-ins and steps do nothing, until it has reached the step that the job is at.
"""
