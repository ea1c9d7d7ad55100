"""A worker's copy of a model, kept in step with the shards. `Job` and `prepare` both use it."""
