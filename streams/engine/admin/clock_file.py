"""Reads an export's clock file, which has its windows and stream times. They must be restored before its events."""

import gzip
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import batched, chain
from pathlib import Path

import msgspec

from ....models.columnar.frame import HOUR_MS
from ....models.schema.stream_time import StreamTime
from ....state.errors import StateError
from ...inputs.event_kind import get_shard_index
from ...wall_clock import get_wall_time_ms
from ..journal_header import make_window_key, merge_longest_windows
from .admin_requests import ClockRecord, SetClocks, get_window_days_by_key

CLOCK_FILE_STEM = "clocks"

_OPENERS_BY_FILE_NAME = {f"{CLOCK_FILE_STEM}.jsonl": open, f"{CLOCK_FILE_STEM}.jsonl.gz": gzip.open}
_MAX_CLOCKS_PER_REQUEST = 100  # So that a request fits in one Kafka record.


def read_clock_files(paths: Sequence[Path], domain_names: Sequence[str]) -> tuple[list[ClockRecord], list[Path]]:
    """Return the merged records of the clock files among `paths`, and the other paths.

    Raises `StateError` for a line that is malformed, is dated in the future, or has a domain not in `domain_names`.
    """
    exports = [_read_clock_file(path, domain_names) for path in paths if path.name in _OPENERS_BY_FILE_NAME]
    return _merge_exports(exports), [path for path in paths if path.name not in _OPENERS_BY_FILE_NAME]


def build_clock_requests(
    clocks: list[ClockRecord], shard_index: int, shard_count: int, *, beside_events: bool
) -> Iterator[SetClocks]:
    """Yield the requests for one shard: all windows, since shards have equal headers, and its scopes' stream times.

    `beside_events` is true if any shard already has events.
    """
    windows = [ClockRecord(clock.domain, clock.scope, clock.window_days) for clock in clocks if clock.window_days]
    yield SetClocks(windows, beside_events)
    shard_clocks = [
        clock for clock in clocks if clock.scope and get_shard_index(clock.scope, shard_count) == shard_index
    ]
    for batch in batched(shard_clocks, _MAX_CLOCKS_PER_REQUEST, strict=False):
        yield SetClocks(
            [ClockRecord(clock.domain, clock.scope, clock_ms=clock.clock_ms) for clock in batch],
            beside_events,
            {make_window_key(clock.domain, clock.scope): clock.time_keys for clock in batch},
        )


def _read_clock_file(path: Path, domain_names: Sequence[str]) -> list[ClockRecord]:
    with _OPENERS_BY_FILE_NAME[path.name](path, "rb") as file:
        return [
            _parse_clock_record(line, f"{path}:{line_number}", domain_names)
            for line_number, line in enumerate(file, 1)
            if line.strip()
        ]


def _parse_clock_record(line: bytes, location: str, domain_names: Sequence[str]) -> ClockRecord:
    try:
        clock = msgspec.json.decode(line, type=ClockRecord)
    except ValueError as error:
        raise StateError(f"{location}: expected a line as `export` writes it: {error}") from None
    if clock.domain not in domain_names:
        raise StateError(f"{location}: domain: expected one of {', '.join(domain_names)}, got {clock.domain!r}")
    if clock.time_state.stream_time.newest_ms > get_wall_time_ms() + HOUR_MS:
        raise StateError(f"{location}: expected times of at most an hour from now, got a later one")
    return clock


def _merge_exports(exports: list[list[ClockRecord]]) -> list[ClockRecord]:
    """Return one record for each scope, with its longest window and the stream time of all `exports` together."""
    windows = reduce(merge_longest_windows, map(get_window_days_by_key, exports), {})
    stream_times = defaultdict[tuple[str, str | None], StreamTime](StreamTime)
    for clock in chain.from_iterable(exports):
        key = (clock.domain, clock.scope)
        stream_times[key] = stream_times[key].merge_with(clock.time_state.stream_time)
    return [
        ClockRecord(
            domain_name,
            scope_name,
            window_days=windows.get(make_window_key(domain_name, scope_name)),
            clock_ms=stream_time.newest_ms,
            time_keys=stream_time.event_keys,
        )
        for (domain_name, scope_name), stream_time in stream_times.items()
    ]
