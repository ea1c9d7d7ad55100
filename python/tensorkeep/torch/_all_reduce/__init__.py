"""Keeps dense parameters on the workers, which step them together by all-reduce."""
