"""The engine that turns event frames into output records, with or without Kafka. It names no domain.

A `Runtime` has one `ShardRunner` for each of its shards. The runner commits the changes of a `Shard`, which holds one
`Scope` for each market, category or other partition of the events. A scope feeds its domain's `Processor`, whose
`OutputEmitter`s find the records that changed.

Scores change in three ways, and a shard's `PendingWork` tracks which scopes wait for each:

- An *incremental update* adjusts the scores that new events affect, as part of the commit of those events.
- A *refresh* (`refresh/`) recomputes a scope exactly from its events, and removes expired and erased events.
- *Retraining* (`maintenance/`) fits the slower models from a snapshot of the stored events.
"""
