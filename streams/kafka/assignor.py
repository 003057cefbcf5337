"""A sticky partition assignor. It keeps a shard on the worker that has it in memory or, failing that, on disk."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from aiokafka.cluster import ClusterMetadata
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

from ...state.frame_codec import FORMAT


class MemberMetadata(NamedTuple):
    """What a worker sends to the group's leader when it joins.

    The field names are the wire format. Workers of other releases decode it, so fields may only be added.
    """

    held: Sequence[int] = ()
    """The shards that are assigned to the worker."""
    warm: Sequence[int] = ()
    """The shards of which the worker has a replica on disk."""
    address: str = ""
    max_frame_format: int = FORMAT
    """The greatest frame format that the worker reads."""
    settings_hashes: Mapping[str, str] | None = None
    """By section, without the windows, which a worker learns only from its shards. Release 0.1.0 sends none."""

    def to_bytes(self) -> bytes:
        """Encode as a JSON array: the numbers in `held`, and then an object with the other fields."""
        fields = self._asdict()
        return msgspec.json.encode([*fields.pop("held"), fields])

    @classmethod
    def from_bytes(cls, data: bytes) -> MemberMetadata:
        """Decode the result of `to_bytes`, ignoring the fields of later releases."""
        items = msgspec.json.decode(data, type=list[int | dict[str, Any]])
        fields = next((item for item in items if isinstance(item, dict)), {})
        known_fields = {name: value for name, value in fields.items() if name in cls._fields}
        return cls([item for item in items if isinstance(item, int)], **known_fields)


class GroupMetadata(msgspec.Struct):
    """What the group's leader sends to every worker at the end of a rebalance.

    A leader of release 0.1.0 sends only `workers` and `owners`. The other fields' defaults are right for its group.
    """

    workers: list[str] = msgspec.field(default_factory=list)
    """The address of each worker."""
    owners: dict[int, str] = msgspec.field(default_factory=dict)
    """The address of each shard's owner."""
    max_frame_format: int = FORMAT
    """The greatest frame format that every worker reads."""
    settings_hashes: list[tuple[str, Mapping[str, str]]] = msgspec.field(default_factory=list)
    """Each worker's address and its `MemberMetadata.settings_hashes`."""


def distribute_partitions(partitions: Iterable[int], members: Mapping[str, MemberMetadata]) -> dict[str, list[int]]:
    """Return the partitions of each member, by member id. Their counts differ by at most one.

    As few partitions move as that allows, and those that move go preferably to a member with a replica on disk.

    >>> distribute_partitions(range(4), {"a": MemberMetadata(held=[0, 1, 2, 3]), "b": MemberMetadata(warm=[0])})
    {'a': [1, 2], 'b': [0, 3]}
    """
    unassigned = set(partitions)
    member_ids = sorted(members, key=lambda name: (-len(members[name].held), -len(members[name].warm), name))
    quotas = {
        member_id: len(unassigned) // len(member_ids) + (rank < len(unassigned) % len(member_ids))
        for rank, member_id in enumerate(member_ids)
    }
    # A member above its quota gives up the partitions that the members below theirs have on disk.
    receivers = [members[member_id] for member_id in member_ids if len(members[member_id].held) < quotas[member_id]]
    replica_counts = Counter(partition for receiver in receivers for partition in receiver.warm)
    assignments: dict[str, list[int]] = {member_id: [] for member_id in member_ids}
    for get_candidates in (lambda member: member.held, lambda member: member.warm, lambda _: unassigned):
        for member_id, assigned in assignments.items():
            candidates = unassigned.intersection(get_candidates(members[member_id]))
            ranked_candidates = sorted(candidates, key=lambda partition: (replica_counts[partition], partition))
            assigned += ranked_candidates[: quotas[member_id] - len(assigned)]
            unassigned.difference_update(assigned)
    return assignments


class ShardAssignor:
    """Implements aiokafka's assignor interface. It balances each topic separately, so the shards are balanced too."""

    name = "marketrank"

    def __init__(self, journal_topic: str, get_member_metadata: Callable[[], MemberMetadata]) -> None:
        self.group = GroupMetadata()
        """The state of the group as of the last rebalance."""
        self._journal_topic = journal_topic
        self._get_member_metadata = get_member_metadata

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        """Return this worker's subscription. aiokafka calls it whenever the worker joins."""
        return ConsumerProtocolMemberMetadata(0, sorted(topics), self._get_member_metadata().to_bytes())

    def assign(
        self, cluster: ClusterMetadata, members: Mapping[str, Any]
    ) -> dict[str, ConsumerProtocolMemberAssignment]:
        """Return the assignment of each of `members`. aiokafka calls it on the group's leader only."""
        metadata = {member_id: MemberMetadata.from_bytes(member.user_data) for member_id, member in members.items()}
        assignments = defaultdict[str, list[tuple[str, list[int]]]](list)
        owners: dict[int, str] = {}
        for topic in sorted({topic for member in members.values() for topic in member.subscription}):
            subscribers = {
                member_id: metadata[member_id] for member_id, member in members.items() if topic in member.subscription
            }
            all_partitions = cluster.partitions_for_topic(topic) or ()
            for member_id, partitions in distribute_partitions(all_partitions, subscribers).items():
                assignments[member_id].append((topic, partitions))
                if topic == self._journal_topic:
                    owners |= dict.fromkeys(partitions, metadata[member_id].address)
        workers = metadata.values()
        group = GroupMetadata(
            workers=[worker.address for worker in workers if worker.address],
            owners=owners,
            max_frame_format=min(worker.max_frame_format for worker in workers),
            settings_hashes=[(worker.address, worker.settings_hashes) for worker in workers if worker.settings_hashes],
        )
        user_data = msgspec.json.encode(group)
        return {
            member_id: ConsumerProtocolMemberAssignment(0, assignments[member_id], user_data) for member_id in members
        }

    def on_assignment(self, assignment: Any) -> None:
        """Store the leader's `GroupMetadata`. aiokafka calls it at the end of each rebalance."""
        self.group = msgspec.json.decode(assignment.user_data or b"{}", type=GroupMetadata)
