"""Reads the time states of scopes from the journal, for commands that run outside the workers."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from ....state import journal
from ....state.journal import HEADER_KEY, JOURNAL, JournalHeader, ScopeTimeState
from ...engine.domain import Domain
from ...engine.journal_header import get_window_days, reconcile_header
from ...inputs.event_kind import get_shard_index
from ..admin.topics import fetch_partition_counts_by_short_name
from ..client.cluster import Cluster
from ..client.range_reader import fetch_end_offset, read_offset_ranges
from ..journal_validation import check_record

_INITIAL_RANGE_LENGTH = 256


async def read_scope_time_states(cluster: Cluster, domain: Domain, scopes: Iterable[str]) -> dict[str, ScopeTimeState]:
    """Return the stream time and window length of each of `scopes`, as of the workers' last refresh.

    A scope for which no worker has stored a window yet gets the window of `cluster.settings`.
    """
    async with cluster.open_admin() as admin:
        partition_counts = await fetch_partition_counts_by_short_name(admin, cluster, [JOURNAL])
    default_header = reconcile_header(None, cluster.settings, cluster.domains)
    states = {scope: ScopeTimeState(window_days=get_window_days(default_header, domain, scope)) for scope in scopes}
    if JOURNAL not in partition_counts:
        return states
    scopes_by_shard = defaultdict[int, dict[bytes, str]](dict)
    for scope in states:
        shard = get_shard_index(scope, partition_counts[JOURNAL])
        scopes_by_shard[shard][journal.make_time_state_key(domain.name, scope)] = scope
    async with cluster.open_consumer(fetch_max_wait_ms=10) as consumer:
        for shard, scopes_by_key in scopes_by_shard.items():
            values = await _read_latest_values(consumer, cluster.get_partition(JOURNAL, shard), set(scopes_by_key))
            header_value = values.get(HEADER_KEY)
            header = msgspec.json.decode(header_value, type=JournalHeader) if header_value else default_header
            for key, scope in scopes_by_key.items():
                state = _decode_time_state(values.get(key))
                window_days = state.window_days or get_window_days(header, domain, scope)
                states[scope] = msgspec.structs.replace(state, window_days=window_days)
    return states


async def _read_latest_values(
    consumer: AIOKafkaConsumer, partition: TopicPartition, state_keys: set[bytes]
) -> dict[bytes, bytes | None]:
    """Return the latest values of `state_keys`, and of the header if it is among the records that are read.

    It reads backwards from the end, in ranges that double in length, until each key has a time state with a window.
    """
    consumer.assign([partition])
    end = await fetch_end_offset(consumer, partition)
    expected_keys = {HEADER_KEY, *state_keys}
    values: dict[bytes, bytes | None] = {}
    range_length = _INITIAL_RANGE_LENGTH
    while end > 0 and not all(_decode_time_state(values.get(key)).window_days for key in state_keys):
        start = max(0, end - range_length)
        older_records = {}
        async for _, records, _ in read_offset_ranges(consumer, {partition: (start, end)}):
            older_records |= {record.key: record for record in records if record.key in expected_keys}
        for key, record in older_records.items():
            if key not in values:
                check_record(*partition, record.offset, key, record.value)
                values[key] = record.value
        end = start
        range_length *= 2
    return values


def _decode_time_state(value: bytes | None) -> ScopeTimeState:
    return msgspec.json.decode(value, type=ScopeTimeState) if value else ScopeTimeState()
