"""The keys and records of a shard's journal, which is the durable copy of its events.

header                            a `JournalHeader`
mark/<domain>/<scope>             a `ScopeTimeState`
frame/<topic>/<time>-<random>     a frame; the key ends in `r` if the frame was written by a rewrite
frame/<topic>/x<time>-<random>r   a retained frame, whose events expired at that time
order/<time>-<random>             on Kafka, an admin request, until the shard's owner has applied it
barrier                           on Kafka, empty: a new owner of the shard starts here
begun                             on Kafka, empty: the journal has been in use

`<time>` is the wall-clock time in microseconds, in hexadecimal.
"""

import re
import secrets
import time

from msgspec import Struct

from ..models.schema.stream_time import NEVER, StreamTime
from .frame_codec import FORMAT

JOURNAL = "journal"
"""The name of the journal's table in the store, and of its topic."""
HEADER_KEY = b"header"
FRAME_PREFIX = b"frame/"
TIME_STATE_PREFIX = b"mark/"
ADMIN_REQUEST_PREFIX = b"order/"
BARRIER_KEY = b"barrier"
INITIALIZED_KEY = b"begun"
MAX_SHARDS = 1024

_REWRITTEN_SUFFIX = b"r"
_RETAINED_MARKER = b"x"  # It sorts after every hexadecimal digit.
_UNIQUE_PATTERN = "[0-9a-f]{14,}-[0-9a-f]{16}"
_NAME_PATTERN = "[a-z][a-z0-9-]*"  # Of any topic or domain, also one that a later release adds.
_KEY_PATTERN = re.compile(
    "header|barrier|begun"
    f"|frame/{_NAME_PATTERN}/(?:{_UNIQUE_PATTERN}r?|x{_UNIQUE_PATTERN}r)"
    f"|mark/{_NAME_PATTERN}/[^\0]+"
    f"|order/{_UNIQUE_PATTERN}"
)


class JournalHeader(Struct, frozen=True):
    """The journal's identity, and the settings that are stored with its events.

    `windows` has the window lengths in days, by domain or by `domain/scope`. `configured_scopes` lists the
    `domain/scope` keys that came from the settings. Such a window is dropped when its setting is removed.
    """

    id: str
    shards: int
    windows: dict[str, int]
    format: int = FORMAT
    configured_scopes: tuple[str, ...] = ()


class ScopeTimeState(Struct, frozen=True, omit_defaults=True):
    """A scope's stored stream time, which outlives the events that determined it.

    `clock_ms` is the time of the newest event, and `time_keys` identify the newest events.
    `window_days` repeats the header's value, so that a reader of the journal's end need not find the header.
    """

    clock_ms: int = NEVER
    time_keys: tuple[int, ...] = ()
    window_days: int | None = None

    @classmethod
    def from_stream_time(cls, stream_time: StreamTime, window_days: int | None = None) -> ScopeTimeState:
        """Return the record to store for `stream_time`."""
        return cls(stream_time.newest_ms, stream_time.event_keys, window_days)

    @property
    def stream_time(self) -> StreamTime:
        """The stream time, which each access builds again from the stored values."""
        return StreamTime.from_stored(self.clock_ms, self.time_keys)


def is_well_formed_key(key: bytes) -> bool:
    """Return whether the key has one of the forms that marketrank writes.

    >>> is_well_formed_key(b"mark/ads/cars"), is_well_formed_key(b"frame/x")
    (True, False)
    """
    try:
        return bool(_KEY_PATTERN.fullmatch(key.decode()))
    except UnicodeDecodeError:
        return False


def make_frame_prefix(topic: str) -> bytes:
    """Return the prefix of a topic's frame keys."""
    return FRAME_PREFIX + topic.encode() + b"/"


def make_frame_key(topic: str, since_ms: int | None = None) -> bytes:
    """Return a new key for a frame whose events arrived at `since_ms`, by default now.

    Keys sort by arrival, so events of similar age are stored in adjacent frames.
    """
    return make_frame_prefix(topic) + _make_unique_id(since_ms)


def make_retained_key(topic: str, expired_at_ms: int) -> bytes:
    """Return a new key for a retained frame. Retained frames sort after all other frames of their topic."""
    return make_frame_prefix(topic) + _RETAINED_MARKER + _make_unique_id(expired_at_ms) + _REWRITTEN_SUFFIX


def is_retained_key(frame_key: bytes) -> bool:
    """Return whether `frame_key` is the key of a retained frame."""
    return frame_key.rpartition(b"/")[2].startswith(_RETAINED_MARKER)


def parse_arrival_ms(key: bytes) -> int:
    """Return the wall-clock time in a frame's key. For a retained frame, that is when its events expired."""
    return int(key.rpartition(b"/")[2].removeprefix(_RETAINED_MARKER).partition(b"-")[0], 16) // 1000


def make_admin_request_key() -> bytes:
    """Return a new key for an admin request. Requests sort by the time of their creation."""
    return ADMIN_REQUEST_PREFIX + _make_unique_id()


def make_rewritten_key(replaced_key: bytes) -> bytes:
    """Return a new key for a frame that replaces the frame at `replaced_key`. It keeps that key's topic and time."""
    return replaced_key.rpartition(b"-")[0] + f"-{secrets.token_hex(8)}".encode() + _REWRITTEN_SUFFIX


def is_ingested_key(key: bytes) -> bool:
    """Return whether `key` is the key of a frame of new events, as opposed to a rewritten or retained frame."""
    return key.startswith(FRAME_PREFIX) and not key.endswith(_REWRITTEN_SUFFIX)


def parse_topic(key: bytes) -> str:
    """Return the topic in a frame's key."""
    return key.split(b"/")[1].decode()


def make_time_state_key(domain: str, scope: str) -> bytes:
    """Return the key of a scope's `ScopeTimeState`."""
    return TIME_STATE_PREFIX + f"{domain}/{scope}".encode()


def parse_time_state_key(key: bytes) -> tuple[str, str]:
    """Return the domain and the scope in the key of a `ScopeTimeState`."""
    _, domain, scope = key.decode().split("/", 2)
    return domain, scope


def _make_unique_id(time_ms: int | None = None) -> bytes:
    time_micros = time.time_ns() // 1000 if time_ms is None else time_ms * 1000
    return f"{time_micros:014x}-{secrets.token_hex(8)}".encode()
