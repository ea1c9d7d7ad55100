"""Tensors that stand for a table on the shards: its weight, its gradient and the rows looked up.

Each operation on them gives what it gives in torch, or raises. A few kinds are done on the rows at
hand. Any other is done on the whole table, if that fits in a worker.
"""
