"""The input topic `erasures`: its fields, their validation, and the JSON that an export writes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ....models.columnar.frame import ABSENT, Frame
from ....models.schema.fields import ChoiceField, FieldType, IdField, InclusiveTimestampField, OptionalBooleanField
from ....models.schema.timestamp_parser import format_timestamps
from ....models.schema.validation_errors import InvalidValueError
from ...inputs.event_kind import EventKind, RejectRows
from .erasure_records import (
    SUBJECTS,
    Cutoff,
    Erasure,
    ErasureRecord,
    Link,
    ScopeKey,
    decode_erasure_frame,
    encode_erasure_frame,
    get_erasure_frame_format,
)

CUTOFF_SUBJECT = "cutoff"
"""Labels a cutoff inside the engine. No input may have this subject."""
LINK_SUBJECT = "link"

_ALL_SUBJECTS = (*SUBJECTS, LINK_SUBJECT)
_SHA256_PATTERN = re.compile("[0-9a-f]{64}")
_LINK_KEY_BYTES = 8
_LINK_KEY_PATTERN = re.compile("(?!0{16})[0-9a-f]{16}")
_FIELDS: dict[str, FieldType] = {
    "ts": InclusiveTimestampField(),
    "subject": ChoiceField(_ALL_SUBJECTS),
    "id": IdField(default=""),
    "id_sha256": IdField(default=""),
    "covers_linked_events": OptionalBooleanField(),
    "link_key": IdField(default=""),
}


class ErasureTarget(NamedTuple):
    """What an erasure may name in one domain: a scope in `scope_field`, and a person of one of `subjects`."""

    scope_field: str
    subjects: tuple[str, ...]


def build_erasure_kind(targets: Mapping[str, ErasureTarget]) -> EventKind:
    """Return the kind of the topic `erasures`, given the target of each known domain by the domain's name."""
    subjects_by_field = defaultdict[str, tuple[str, ...]](tuple)
    for target in targets.values():
        if target.scope_field:
            subjects_by_field[target.scope_field] += target.subjects
    return EventKind(
        "erasures",
        _FIELDS | dict.fromkeys(subjects_by_field, IdField(default="")),
        finalize_frame=partial(_build_stored_frame, dict(subjects_by_field)),
        optional_scope_fields=tuple(subjects_by_field),
        get_frame_format=get_erasure_frame_format,
        list_routing_scopes=_list_link_scopes,
    )


def build_cutoff_frame(domain_name: str, until_ms: int) -> Frame:
    """Return a frame of the topic `erasures` that deletes the domain's events up to and including `until_ms`.

    This is the only way to create a cutoff: no input decodes to one, and no export has one.
    """
    return encode_erasure_frame([Cutoff(until_ms, domain_name)])


def encode_erasure_lines(records: Sequence[Erasure | Link]) -> list[bytes]:
    """Encode `records` as the JSON events that decode to them."""
    timestamps = format_timestamps(np.array([record.time_ms for record in records], np.int64))
    return [
        msgspec.json.encode({"ts": timestamp} | _get_json_fields(record))
        for timestamp, record in zip(timestamps, records, strict=True)
    ]


def _get_json_fields(record: Erasure | Link) -> dict[str, Any]:
    match record:
        case Erasure():
            person = {"subject": record.subject, "id_sha256": record.hex_digest}
            return person | dict(record.scopes) | {"covers_linked_events": record.covers_linked_events}
        case Link():
            link_key = record.key.to_bytes(_LINK_KEY_BYTES, signed=True).hex()
            return {"subject": LINK_SUBJECT, record.scope.field: record.scope.name, "link_key": link_key}


def _list_link_scopes(frame: Frame) -> list[str]:
    """Only the shard of a link's scope needs the link. Every shard gets the other records."""
    return [record.scope.name if isinstance(record, Link) else "" for record in decode_erasure_frame(frame)]


def _build_stored_frame(subjects_by_field: Mapping[str, Sequence[str]], frame: Frame, reject_rows: RejectRows) -> Frame:
    """Convert the parsed columns of `frame` to their stored form, and reject the rows whose fields do not agree."""
    names = [*_FIELDS, *subjects_by_field]
    records: list[ErasureRecord] = []
    rows_by_reason = defaultdict[str, list[int]](list)
    for row, values in enumerate(zip(*(frame[name].tolist() for name in names), strict=True)):
        fields = dict(zip(names, values, strict=True))
        try:
            records.append(_parse_record(fields, subjects_by_field))
        except InvalidValueError as error:
            records.append(Erasure(0, SUBJECTS[0], ""))  # A placeholder, which the caller drops.
            rows_by_reason[str(error)].append(row)
    for reason, rows in rows_by_reason.items():
        is_rejected = np.zeros(len(records), bool)
        is_rejected[rows] = True
        reject_rows(is_rejected, reason)
    return encode_erasure_frame(records)


def _parse_record(fields: dict[str, Any], subjects_by_field: Mapping[str, Sequence[str]]) -> Erasure | Link:
    subject = _ALL_SUBJECTS[fields["subject"]]
    scopes = tuple(ScopeKey(name, fields[name]) for name in subjects_by_field if fields[name])
    if subject == LINK_SUBJECT:
        _require_absent(fields, ("id", "id_sha256"), subject)
        if len(scopes) != 1 or not _LINK_KEY_PATTERN.fullmatch(fields["link_key"]):
            raise InvalidValueError("link_key: expected 16 hex digits and one scope, as `export` writes a link")
        return Link(fields["ts"], scopes[0], int.from_bytes(bytes.fromhex(fields["link_key"]), signed=True))
    _require_absent(fields, ("link_key",), subject)
    for scope in scopes:
        if subject not in subjects_by_field[scope.field]:
            expected = " or ".join(subjects_by_field[scope.field]) or "none"
            raise InvalidValueError(f"subject: expected {expected} in an erasure that has {scope.field}, got {subject}")
    covers_linked_events = fields["covers_linked_events"] in (ABSENT, 1)
    return Erasure(fields["ts"], subject, _hash_id(fields["id"], fields["id_sha256"]), scopes, covers_linked_events)


def _require_absent(fields: dict[str, Any], names: Sequence[str], subject: str) -> None:
    for name in names:
        if fields[name]:
            raise InvalidValueError(f"{name}: expected none with the subject {subject}")


def _hash_id(subject_id: str, supplied_digest: str) -> str:
    """Return the one digest that the fields `id` and `id_sha256` stand for."""
    supplied_digest = supplied_digest.lower()
    if not subject_id and not supplied_digest:
        raise InvalidValueError("id: required, unless there is an id_sha256")
    if supplied_digest and not _SHA256_PATTERN.fullmatch(supplied_digest):
        raise InvalidValueError("id_sha256: expected 64 hex digits")
    digest = sha256(subject_id.encode()).hexdigest() if subject_id else supplied_digest
    if supplied_digest not in ("", digest):
        raise InvalidValueError("id_sha256: expected the SHA-256 of id")
    return digest


ERASURES = build_erasure_kind({})
"""The kind without any domain, for its topic and its routing. Only the kind of a `DomainRegistry` decodes input."""
