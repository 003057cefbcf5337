"""Splits a rejected record into its values, as far as its syntax allows. No input raises an error."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...models.schema.fields import MAX_ID_BYTES

WIRE_HEADER_BYTES = 5
"""A record in Confluent's wire format starts with a zero byte and a four-byte schema id."""

_MAX_DEPTH = 32
_MAX_VARINT_BYTES = 10
_DELIMITERS = ",;\t|"
_STRING = r'"(?:[^"\\]|\\.)*+"?' r"|'(?:[^'\\]|\\.)*+'?"
_TOKEN = re.compile(rf"""(?P<text>{_STRING}|[^\s"'{{}}\[\],:=&]++)(?P<colon>\s*+[:=])?""", re.DOTALL)


class RecordValue(NamedTuple):
    """A scalar as text. `keys` lead to it, without list indexes, and are empty if its field is unknown."""

    keys: tuple[str, ...]
    text: str


def parse_json_record(payload: bytes) -> Any:
    """Return the JSON object or array in `payload`, or None. Objects are tuples of pairs, and numbers are text."""
    with suppress(ValueError, RecursionError):
        record = json.loads(payload, object_pairs_hook=tuple, parse_int=str, parse_float=str, strict=False)
        if isinstance(record, tuple | list):
            return record
    return None


def flatten_record(record: Any, keys: tuple[str, ...] = ()) -> Iterator[RecordValue]:
    """Yield the scalars of a result of `parse_json_record`, or of a decoded Avro record.

    >>> list(flatten_record(parse_json_record(b'{"user": {"ids": [7]}}')))
    [RecordValue(keys=('user', 'ids'), text='7')]
    """
    if record is None:
        return
    if len(keys) > _MAX_DEPTH or not isinstance(record, tuple | list | Mapping):
        yield RecordValue(keys, record.decode(errors="replace") if isinstance(record, bytes) else str(record))
    elif isinstance(record, list):
        for entry in record:
            yield from flatten_record(entry, keys)
    else:
        for key, value in record.items() if isinstance(record, Mapping) else record:
            yield from flatten_record(value, (*keys, key))


def scan_malformed_text(text: str) -> Iterator[RecordValue]:
    """Yield the strings and bare words of text that resembles JSON, each with the key that precedes it, if any.

    >>> [tuple(value) for value in scan_malformed_text('{"job": 1, worker: "w7')]
    [((), 'job'), (('job',), '1'), ((), 'worker'), (('worker',), 'w7')]
    """
    keys = ()
    for match in _TOKEN.finditer(text):
        token = _unquote_token(match["text"])
        yield RecordValue(() if match["colon"] else keys, token)
        keys = (token,) if match["colon"] else ()


def split_table_row(text: str, column_names: Sequence[str]) -> list[RecordValue]:
    """Return the cells of a CSV row. They have keys if some delimiter gives as many cells as `column_names`."""
    rows = []
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):
            rows += csv.reader([text], delimiter=delimiter, skipinitialspace=True)
    for cells in rows:
        if column_names and len(cells) == len(column_names):
            return [RecordValue((name,), cell) for name, cell in zip(column_names, cells, strict=True)]
    rows.append([cell.strip("\"' ") for cell in re.split(f"[{_DELIMITERS}\r\n]", text)])  # For unbalanced quotes.
    return [RecordValue((), cell) for cells in rows for cell in cells]


def scan_avro_data(data: bytes, min_number: int) -> Iterator[RecordValue]:
    r"""Yield each string, and each number from `min_number`, that could start at some offset of Avro `data`.

    >>> "w7" in [value.text for value in scan_avro_data(b"\x02a\x04w7\x08hire", 1000)]
    True
    """
    for offset in range(len(data)):
        number, end = _read_varint(data, offset)
        if number >= min_number:
            yield RecordValue((), str(number))
        elif 0 < number <= min(MAX_ID_BYTES, len(data) - end):
            with suppress(UnicodeDecodeError):
                yield RecordValue((), data[end : end + number].decode())


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the zigzag-encoded integer at `offset` and the offset after it, or 0 if it does not end."""
    encoded = 0
    for index, byte in enumerate(data[offset : offset + _MAX_VARINT_BYTES]):
        encoded |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return (encoded >> 1) ^ -(encoded & 1), offset + index + 1
    return 0, offset


def _unquote_token(token: str) -> str:
    if token[0] not in "\"'":
        return token
    content = token[1:].removesuffix(token[0])
    if "\\" in content:
        with suppress(ValueError):
            return json.loads(f'"{content}"', strict=False)
    return content
