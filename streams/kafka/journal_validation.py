"""Finds journal records that have a valid key and an undecodable value.

Such a record may hold events, so it is never skipped: it stops its shard, with an error that gives its position.
"""

import msgspec

from ...state import frame_codec, journal
from ...state.errors import StateError
from ...state.journal import HEADER_KEY, JOURNAL, JournalHeader, ScopeTimeState
from ...state.store import Store
from ..engine.admin.admin_requests import AdminRequest

_FRAME_MAGIC = b"MRF"


class UndecodableRecordError(StateError):
    """The record's shard cannot be restored until the record is replaced or deleted. Other shards are unaffected."""


def check_record(
    topic: str, partition: int, offset: int | None, key: bytes, value: bytes | None, *, decode_frames: bool = True
) -> None:
    """Raise `UndecodableRecordError` for an invalid `value`, and `StateError` for a frame of a later format.

    Without `decode_frames`, only the first bytes of a frame are checked. A tombstone is always valid.
    """
    if value is None:
        return
    try:
        if key == HEADER_KEY:
            msgspec.json.decode(value, type=JournalHeader)
        elif key.startswith(journal.TIME_STATE_PREFIX):
            msgspec.json.decode(value, type=ScopeTimeState)
        elif key.startswith(journal.ADMIN_REQUEST_PREFIX):
            msgspec.json.decode(value, type=AdminRequest)
        elif key.startswith(journal.FRAME_PREFIX):
            if not value.startswith(_FRAME_MAGIC) or not frame_codec.get_frame_format([value]):
                raise ValueError(f"expected a frame, got a value that starts with {value[:4]!r}")
            frame_format = frame_codec.get_frame_format([value])
            if frame_format > frame_codec.MAX_FRAME_FORMAT:
                raise StateError(
                    f"{_describe_record(topic, partition, offset, key)} has frame format {frame_format}, and this "
                    f"release reads up to {frame_codec.MAX_FRAME_FORMAT}: upgrade marketrank"
                )
            if decode_frames and "ts" not in frame_codec.decode_frame(value):
                raise ValueError("expected a frame with the column ts")
    except StateError:
        raise
    except Exception as error:  # cramjam's errors have no narrower base class.
        raise UndecodableRecordError(
            f"{_describe_record(topic, partition, offset, key)} cannot be decoded ({error}): "
            'see "Foreign and damaged records" in docs/operations.md'
        ) from None


def check_stored_records(store: Store, topic: str, shard: int) -> None:
    """Run `check_record` on every record in a shard's replica of the journal. This blocks for a long time."""
    for key, value in store.scan_records(shard, JOURNAL):
        check_record(topic, shard, None, key, value)


def _describe_record(topic: str, partition: int, offset: int | None, key: bytes) -> str:
    position = "" if offset is None else f" offset {offset}"
    return f"the record with key {key.decode()!r} on {topic} partition {partition}{position}"
