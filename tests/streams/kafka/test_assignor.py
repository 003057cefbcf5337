"""The distribution of partitions, and the group metadata that workers of different releases exchange."""

import random
from types import SimpleNamespace

import pytest

from marketrank.streams.kafka.assignor import MemberMetadata, ShardAssignor, distribute_partitions


@pytest.fixture(params=range(20))
def rebalance(request):
    """Random partitions, and their assignments before and after one more member joins."""
    rng = random.Random(request.param)
    partitions = range(rng.randrange(1, 30))
    members = {f"m{index}": MemberMetadata(rng.sample(range(35), 3)) for index in range(rng.randrange(1, 8))}
    before = distribute_partitions(partitions, members)
    members = {member_id: MemberMetadata(assigned) for member_id, assigned in before.items()}
    after = distribute_partitions(partitions, members | {"new": MemberMetadata(warm=[0, 5])})
    return partitions, before, after


def test_every_partition_is_assigned_once_and_the_counts_differ_by_at_most_one(rebalance):
    partitions, before, after = rebalance
    for assignments in (before, after):
        assert sorted(partition for assigned in assignments.values() for partition in assigned) == list(partitions)
        assert max(map(len, assignments.values())) - min(map(len, assignments.values())) <= 1


def test_partitions_move_only_to_the_new_member(rebalance):
    _, before, after = rebalance
    assert all(set(after[member_id]) <= set(assigned) for member_id, assigned in before.items())


def test_a_member_of_the_first_release_reads_format_1():
    assert MemberMetadata.from_bytes(b'[2,{"warm":[2],"address":"a"}]') == MemberMetadata([2], [2], "a", 1, None)


def test_member_metadata_with_fields_of_a_later_release_is_decoded():
    assert MemberMetadata.from_bytes(b'[{"max_frame_format":3,"zone":"a"}]').max_frame_format == 3


def test_a_group_with_a_leader_of_the_first_release_reads_format_1():
    assignor = ShardAssignor("journal", MemberMetadata)
    assignor.on_assignment(SimpleNamespace(user_data=b'{"workers":["a","b"],"owners":{"0":"a"}}'))
    assert assignor.group.max_frame_format == 1
