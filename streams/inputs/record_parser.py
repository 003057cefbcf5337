"""Parses payloads into records, with a reason for each rejected payload and counts of the unknown keys."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from ...models.schema.validation_errors import find_syntax_error_offset, parse_validation_error
from .field_paths import make_column_getter

MAX_EVENT_BYTES = 256 << 10
TOO_LARGE_REASON = f"expected at most {MAX_EVENT_BYTES} bytes, got more"
PARSE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
"""What parsing an invalid payload may raise."""

_MAX_DECLARED_KEYS = 256
_MAX_KEY_LOOKBEHIND_BYTES = 80
_NON_FINITE_MEMBER = re.compile(r'"([^"]+)"\s*:\s*(NaN|-?Infinity)')
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class RecordParser:
    """Parses JSON objects as one struct type, and counts the keys that the type does not have. Thread-safe.

    Listing each object's keys would double the cost of parsing. Instead, the unknown keys seen so far are declared as
    extra fields of a strict type, and keys are listed only for a batch that the strict type rejects.

    >>> parser = RecordParser(msgspec.defstruct("Event", ["ts"]))
    >>> records, _ = parser.parse_payloads([b'{"ts": 1, "os": "ios"}', b'{"ts": 2}'], ignored_keys := Counter())
    >>> [record.ts for record in records], ignored_keys
    ([1, 2], Counter({'os': 1}))
    """

    def __init__(self, record_type: type[msgspec.Struct]) -> None:
        self._record_type = record_type
        self._field_keys = set(record_type.__struct_encode_fields__)
        self._parse_leniently = msgspec.json.Decoder(record_type).decode
        self._declare_keys([])

    def parse_payloads(self, payloads: Sequence[bytes], ignored_keys: Counter[str]) -> tuple[list[Any], dict[int, str]]:
        """Like `parse_each_payload`. The unknown keys of the parsed records are added to `ignored_keys`."""
        declared_keys, parse_strictly = self._strict_decoder
        if (records := _try_parse_batch(payloads, parse_strictly)) is not None:
            for index, key in enumerate(declared_keys):
                if count := len(records) - make_column_getter(f"ignored{index}")(records).count(None):
                    ignored_keys[key] += count
            return records, {}
        records, rejections = parse_each_payload(payloads, self._parse_leniently)
        key_counts = Counter[str]()
        for index, payload in enumerate(payloads):
            if index not in rejections:
                with suppress(*PARSE_ERRORS):  # The lenient type skips a key that is not UTF-8.
                    key_counts.update(_decode_object(payload).keys() - self._field_keys)
        ignored_keys.update(key_counts)
        all_keys = {*key_counts, *declared_keys}
        if len(declared_keys) < len(all_keys) <= _MAX_DECLARED_KEYS:
            with suppress(ValueError):  # msgspec cannot declare a key that JSON must escape.
                self._declare_keys(sorted(all_keys))
        return records, rejections

    def _declare_keys(self, keys: list[str]) -> None:
        keys_by_attribute = {f"ignored{index}": key for index, key in enumerate(keys)}
        strict_type = msgspec.defstruct(
            self._record_type.__name__,
            [(attribute, msgspec.Raw, None) for attribute in keys_by_attribute],
            bases=(self._record_type,),
            rename=keys_by_attribute,
            kw_only=True,
            forbid_unknown_fields=True,
        )
        # One attribute, so that another thread sees a matching pair.
        self._strict_decoder = keys, msgspec.json.Decoder(strict_type).decode


def parse_each_payload(
    payloads: Sequence[bytes], parse_payload: Callable[[bytes], Any]
) -> tuple[list[Any], dict[int, str]]:
    """Return the records of the valid payloads, and the reason for each invalid payload by its index."""
    if (records := _try_parse_batch(payloads, parse_payload)) is not None:
        return records, {}
    records = []
    rejections = {}
    for index, payload in enumerate(payloads):
        try:
            if len(payload) > MAX_EVENT_BYTES:
                raise ValueError(TOO_LARGE_REASON)
            records.append(parse_payload(payload))
        except PARSE_ERRORS as error:
            rejections[index] = describe_payload_error(payload, error)
    return records, rejections


def describe_payload_error(payload: bytes, error: Exception) -> str:
    """Return the rejection reason for a `payload` whose parsing raised `error`, starting with the field's name."""
    if reason := _describe_non_finite_number(payload, error):
        return reason
    match error:
        case msgspec.ValidationError():
            issue = parse_validation_error(error)
            return f"{issue.field_path or 'record'}: {issue.reason}"
        case UnicodeDecodeError():
            return f"record: expected UTF-8, got the byte {error.object[error.start]:#x}"
        case RecursionError():
            return "record: nested too deeply"
        case _:
            return f"record: {error}"


def _try_parse_batch(payloads: Sequence[bytes], parse_payload: Callable[[bytes], Any]) -> list[Any] | None:
    """Return the record of every payload, or None if any is invalid."""
    with suppress(*PARSE_ERRORS):
        if max(map(len, payloads), default=0) <= MAX_EVENT_BYTES:
            return list(map(parse_payload, payloads))
    return None


def _describe_non_finite_number(payload: bytes, error: Exception) -> str | None:
    """Name the field if the syntax error is NaN or Infinity, which Python and Java write although JSON lacks them."""
    if (offset := find_syntax_error_offset(error)) is None:
        return None
    context = payload[max(0, offset - _MAX_KEY_LOOKBEHIND_BYTES) : offset + len("Infinity")].decode(errors="replace")
    match = _NON_FINITE_MEMBER.search(context)
    return f"{match[1]}: expected a number that JSON has, got {match[2]}" if match else None
