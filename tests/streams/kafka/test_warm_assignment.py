"""The assignor prefers the worker that has a shard on disk."""

from marketrank.streams.kafka.assignor import MemberMetadata, distribute_partitions


def test_a_rejoining_worker_gets_the_shards_that_it_has_on_disk():
    members = {
        "a": MemberMetadata(held=[0, 1, 2], warm=range(6)),
        "b": MemberMetadata(held=[3, 4, 5], warm=range(6)),
        "c": MemberMetadata(warm=[0, 4]),
    }
    assert distribute_partitions(range(6), members) == {"a": [1, 2], "b": [3, 5], "c": [0, 4]}


def test_after_a_full_restart_each_worker_gets_the_shards_that_it_has_on_disk():
    members = {"a": MemberMetadata(warm=[1, 3]), "b": MemberMetadata(warm=[0, 2])}
    assert distribute_partitions(range(4), members) == {"a": [1, 3], "b": [0, 2]}
