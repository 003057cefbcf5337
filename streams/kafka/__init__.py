"""The Kafka runtime, and the only package that imports Faust and aiokafka.

An event passes through these modules:

1. `consumer_group` fetches it from an input topic.
2. `ingest` decodes it and writes it to its shard's partition of the journal.
3. `shard_task` scores it and publishes the changed outputs in a transaction.

`worker` connects these parts, and `shard_supervisor` keeps one shard task running for each assigned shard. `client`
holds the connections, `admin` the topics and permissions, and `commands` what the CLI does without joining the group.
"""
