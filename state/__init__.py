"""Durable state on RocksDB: each shard's journal of event frames, and its score tables.

This package knows nothing of Kafka or of scoring. Start with `store` (the database) and `journal` (its keys).
"""
