"""Gives a model the weights of a saved version, read-only.

A *source* opens `Saved` versions: of a job directory, of `serve`, or of an export. The model's
`Entry` list says which tensors it needs, and a `Snapshot` has them at one version. A snapshot never
changes. A model that follows has its `Follower` make a new one beside it, and each call finds the
snapshot that it began on through its context. So no call waits for a switch, or sees one.
"""
