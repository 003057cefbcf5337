"""The records of the topic `erasures`, and their stored form. Only the SHA-256 of a person's id is ever stored.

A stored frame has the columns `ts`, `subject` and `id_sha256`, whatever its records, so that any two can be merged.
`id_sha256` holds the digest, and then a space and the record's other fields, as JSON in hexadecimal:

    <digest>              an erasure that covers no linked event, as every erasure of frame format 2 and earlier
    <digest><space>       an erasure in every scope
    <digest> <details>    an erasure in some scopes
    <space><details>      a cutoff or a link

Readers of earlier formats parse the whole value as hexadecimal, skipping spaces. They apply the first two forms, and
keep the others as erasures of nobody. That is harmless for a link, so only scopes and cutoffs need frame format 3.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from ....models.columnar.frame import Frame
from ....models.columnar.string_column import StringColumn
from ....state import frame_codec

SUBJECTS = ("worker", "employer", "user", "bidder")
"""The kinds of person that can be erased. Frames store indexes into this tuple, so only append to it."""

_SCOPED_FRAME_FORMAT = 3


class ScopeKey(NamedTuple):
    """A scope as an erasure names it, such as `ScopeKey("market", "eu")`."""

    field: str
    name: str


class Erasure(NamedTuple):
    """Deletes a person's events up to and including `time_ms`, in `scopes` or, without any, in every scope."""

    time_ms: int
    subject: str
    hex_digest: str
    scopes: tuple[ScopeKey, ...] = ()
    covers_linked_events: bool = True


class Cutoff(NamedTuple):
    """Deletes all events of a domain up to and including `time_ms`."""

    time_ms: int
    domain_name: str


class Link(NamedTuple):
    """Replaces deleted events as evidence: the group with the `key` of an `ErasureLink` began by `time_ms`."""

    time_ms: int
    scope: ScopeKey
    key: int


ErasureRecord = Erasure | Cutoff | Link


class _Details(msgspec.Struct, omit_defaults=True):
    """The stored fields that have no column. Their names must not change."""

    scopes: tuple[ScopeKey, ...] = ()
    covers_linked_events: bool = True
    cutoff_domain: str = ""
    link_key: int = 0


_encode_details = msgspec.json.Encoder().encode
_decode_details = msgspec.json.Decoder(_Details).decode


def encode_erasure_frame(records: Sequence[ErasureRecord]) -> Frame:
    """Return the stored form of `records`.

    >>> records = [Erasure(5, "user", "ab", (ScopeKey("catalog", "films"),)), Cutoff(7, "ads")]
    >>> decode_erasure_frame(encode_erasure_frame(records)) == records
    True
    """
    subject_indexes = [SUBJECTS.index(record.subject) if isinstance(record, Erasure) else 0 for record in records]
    return {
        "ts": np.array([record.time_ms for record in records], np.int64),
        "subject": np.array(subject_indexes, np.int8),
        "id_sha256": StringColumn.from_strings(list(map(_encode_target, records))),
    }


def decode_erasure_frame(frame: Frame) -> list[ErasureRecord]:
    """Return the records of a stored `frame`, in order."""
    columns = (frame["ts"].tolist(), frame["subject"].tolist(), frame["id_sha256"].tolist())
    return list(map(_decode_record, *columns, strict=True))


def get_erasure_frame_format(frame: Frame) -> int:
    """Return the earliest frame format whose readers delete what the records of `frame` ask for."""
    needs_later_format = any(
        isinstance(record, Cutoff) or (isinstance(record, Erasure) and record.scopes)
        for record in decode_erasure_frame(frame)
    )
    return _SCOPED_FRAME_FORMAT if needs_later_format else frame_codec.FORMAT


def _encode_target(record: ErasureRecord) -> str:
    hex_digest = ""
    match record:
        case Erasure(scopes=()):
            return f"{record.hex_digest} " if record.covers_linked_events else record.hex_digest
        case Erasure():
            hex_digest = record.hex_digest
            details = _Details(record.scopes, record.covers_linked_events)
        case Cutoff():
            details = _Details(cutoff_domain=record.domain_name)
        case Link():
            details = _Details((record.scope,), link_key=record.key)
    return f"{hex_digest} {_encode_details(details).hex()}"


def _decode_record(time_ms: int, subject_index: int, target: str) -> ErasureRecord:
    hex_digest, separator, hex_details = target.partition(" ")
    if not hex_details:
        return Erasure(time_ms, SUBJECTS[subject_index], hex_digest, (), bool(separator))
    details = _decode_details(bytes.fromhex(hex_details))
    if hex_digest:
        return Erasure(time_ms, SUBJECTS[subject_index], hex_digest, details.scopes, details.covers_linked_events)
    if details.cutoff_domain:
        return Cutoff(time_ms, details.cutoff_domain)
    return Link(time_ms, details.scopes[0], details.link_key)
