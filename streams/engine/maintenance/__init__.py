"""Background work across all shards of a runtime: its schedule, retraining, and the release of memory."""
