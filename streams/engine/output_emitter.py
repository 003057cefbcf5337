"""The declaration of an output, and the emitters that find which of a scope's records have changed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, compress, islice, repeat
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np

from ...models.columnar.growable_table import GrowableTable
from ...models.columnar.id_interner import IdInterner
from ...models.columnar.jit import compile_kernel, mix_hash
from ...models.columnar.string_column import StringColumn
from ...state.store import Records, Store

CHUNK_RECORDS = 1024
"""The most records that a scan over a whole scope handles in one step."""

# The two values that an emitter stores in place of a record's hash.
_UNKNOWN_HASH = 0
_ABSENT_HASH = 1

_encoder = msgspec.json.Encoder()

FieldValues = tuple[np.ndarray, dict[str, np.ndarray]]
"""For an array of codes: a mask of those that have a record, and each field's rounded numbers, with NaN for null.

An entry that is not a field of the output is not published, but a change in it counts as a change of the record."""
FieldFormatter = Callable[[np.ndarray], list[Any]]
"""Converts a field's numbers to the values that its records show."""


@dataclass(frozen=True, eq=False)
class Output:
    """An output topic, and the one declaration of its records.

    >>> class JobScore(msgspec.Struct):
    ...     market: str
    ...     job_id: str
    ...     left_out: int = 0
    >>> output = Output("job-scores", JobScore, key_fields=("market", "job_id"))
    >>> output.value_fields, output.omitted_if_zero
    (('left_out',), ('left_out',))
    """

    name: str
    record_type: type[msgspec.Struct]
    key_fields: tuple[str, ...]
    """The first fields of `record_type`, starting with the scope."""
    qualifier_field: str | None = None
    """A field that is appended to the key of each record whose `key_fields` equal another record's."""

    @cached_property
    def field_types(self) -> dict[str, Any]:
        """The type of every field, in the order of the record."""
        return {field.name: field.type for field in msgspec.structs.fields(self.record_type)}

    @cached_property
    def value_fields(self) -> tuple[str, ...]:
        """The fields after the key."""
        return self.record_type.__struct_fields__[len(self.key_fields) :]

    @cached_property
    def optional_key_count(self) -> int:
        """How many of the last key fields may be null."""
        return sum(self.field_types[name] is not str for name in self.key_fields)

    @cached_property
    def omitted_if_zero(self) -> tuple[str, ...]:
        """The counts that a record has only when they are not 0."""
        return tuple(field.name for field in msgspec.structs.fields(self.record_type) if not field.required)


def encode_key(values: Sequence[str | None]) -> bytes:
    """Return the key of a record whose key fields have `values`: a JSON array."""
    return _encoder.encode(values)


def encode_scope_prefix(scope_name: str) -> bytes:
    """Return the prefix of a scope's keys. It ends with the closing quote, so no other scope's key has it.

    >>> encode_scope_prefix("cars")
    b'["cars"'
    """
    return encode_key([scope_name])[:-1]


def create_id_formatter(ids: IdInterner) -> FieldFormatter:
    """Return a formatter from codes of `ids` to their strings, with null for the empty id."""
    return lambda codes: [name or None for name in ids.strings[codes].tolist()]


class PublishedRecords(NamedTuple):
    """A read-only view of a shard's score tables, which have the last record published under each key."""

    store: Store
    shard_index: int

    def filter_changed(self, output: Output, records: Records) -> Records:
        """Return those of `records` that differ from the published ones."""
        published_values = self.store.get_values(self.shard_index, output.name, list(records))
        return {
            key: value
            for (key, value), published_value in zip(records.items(), published_values, strict=True)
            if value != published_value
        }

    def scan_scope_names(self, output: Output) -> Iterator[str]:
        """Yield the name of each scope that has a record of `output`, reading one record for each."""
        start_key = b""
        while record := next(self.store.scan_records(self.shard_index, output.name, start=start_key), None):
            scope_name = msgspec.json.decode(record[0])[0]
            yield scope_name
            start_key = encode_scope_prefix(scope_name) + b"\xff"

    def scan_records(self, output: Output, scope_name: str) -> Iterator[dict[str, Any]]:
        """Yield a scope's decoded records, in byte order of their keys."""
        records = self.store.scan_records(self.shard_index, output.name, encode_scope_prefix(scope_name))
        return (msgspec.json.decode(value) for _, value in records)

    def scan_keys(self, output: Output, scope_name: str, start_key: bytes = b"") -> Iterator[bytes]:
        """Yield a scope's keys in byte order, from `start_key` on."""
        records = self.store.scan_records(self.shard_index, output.name, encode_scope_prefix(scope_name), start_key)
        return (key for key, _ in records)

    def iterate_tombstones(self, output: Output, scope_name: str) -> Iterator[Records]:
        """Yield a tombstone for each of a scope's records, in chunks of `CHUNK_RECORDS`."""
        for keys in batched(self.scan_keys(output, scope_name), CHUNK_RECORDS, strict=False):
            yield dict.fromkeys(keys)


class EmitterIds(Protocol):
    """The id that each of an emitter's codes stands for."""

    def __len__(self) -> int: ...

    @property
    def strings(self) -> StringColumn: ...


class OutputEmitter:
    """Emits one output of one scope, with at most one record for each of `ids`.

    It keeps a hash of the field values that it last emitted for each code, so finding changes reads no disk and
    encodes no unchanged record. Until `diff_all_records` has first completed, those hashes do not reflect what is
    published, so the emitter also compares with the score table.

    `formatters` has an entry for each field that is not published as a plain number.
    """

    def __init__(
        self,
        output: Output,
        scope: str,
        ids: EmitterIds,
        get_field_values: Callable[[np.ndarray], FieldValues],
        formatters: Mapping[str, FieldFormatter] | None = None,
    ) -> None:
        self.output = output
        self.ids = ids
        self.get_field_values = get_field_values
        self._scope_name = scope
        self._formatters = formatters or {}
        self._emitted_hashes = GrowableTable(np.int64)
        self._is_synchronized = False

    def diff_records(self, codes: np.ndarray, published: PublishedRecords) -> Records:
        """Return the changed records and tombstones of `codes`. The caller must commit them before the next call."""
        if not len(codes):
            return {}
        has_record, field_values = self._get_published_values(codes)
        value_bits = np.array(list(field_values.values()), np.float64).view(np.int64)
        hashes = self._emitted_hashes.grow_to(len(self.ids))
        changed_indexes = _update_hashes(hashes, codes, has_record, value_bits, self._is_synchronized)
        if not len(changed_indexes):
            return {}

        key_columns = self._get_key_columns(codes[changed_indexes])
        keys = _encoder.encode_lines(zip(repeat(self._scope_name), *key_columns)).splitlines()
        is_present = has_record[changed_indexes]
        present_indexes = changed_indexes[is_present]
        present_flags = is_present.tolist()
        value_columns = [
            self._formatters.get(name, np.ndarray.tolist)(field_values[name][present_indexes])
            for name in self.output.value_fields
        ]
        present_ids = compress(key_columns[0], present_flags)
        structs = map(self.output.record_type, repeat(self._scope_name), present_ids, *value_columns)
        records: Records = dict.fromkeys(compress(keys, (~is_present).tolist()))
        records.update(zip(compress(keys, present_flags), _encoder.encode_lines(structs).splitlines(), strict=True))
        return records if self._is_synchronized else published.filter_changed(self.output, records)

    def diff_all_records(self, published: PublishedRecords) -> Iterator[Records]:
        """Yield every changed record, in bounded chunks. Each is computed on demand, from the scores at that time."""
        if not self._is_synchronized:
            yield from self._tombstone_unknown_keys(published)
        for start in range(0, len(self.ids), CHUNK_RECORDS):
            yield self.diff_records(np.arange(start, min(start + CHUNK_RECORDS, len(self.ids))), published)
        self._is_synchronized = True

    def get_qualifiers(self) -> StringColumn | None:
        """Return each code's value of `output.qualifier_field`, or None if this emitter's keys have no qualifier."""
        return None

    def _tombstone_unknown_keys(self, published: PublishedRecords) -> Iterator[Records]:
        """Yield tombstones for the published keys without a code. Each chunk starts a new scan, to see new commits."""
        start_key = b""
        while keys := list(islice(published.scan_keys(self.output, self._scope_name, start_key), CHUNK_RECORDS)):
            unknown_keys = self._find_unknown_keys(msgspec.json.decode(b"[" + b",".join(keys) + b"]"))
            yield dict.fromkeys(map(encode_key, unknown_keys))
            start_key = keys[-1] + b"\0"

    def _get_published_values(self, codes: np.ndarray) -> FieldValues:
        """Return the field values to publish. A subclass may mask the codes that another emitter publishes."""
        return self.get_field_values(codes)

    def _get_key_columns(self, codes: np.ndarray) -> list[list[str]]:
        """Return the values of the key's fields after the scope."""
        return [self.ids.strings[codes].tolist()]

    def _find_unknown_keys(self, keys: list[list[str]]) -> list[list[str]]:
        """Return those of the published `keys` that have this emitter's form, but no code."""
        assert isinstance(self.ids, IdInterner)
        keys = [key for key in keys if len(key) == 2]
        codes = self.ids.find_codes(StringColumn.from_strings([key[1] for key in keys]))
        return list(compress(keys, (codes < 0).tolist()))


class ScopeRecordEmitter(NamedTuple):
    """Emits an output that has one record for the whole scope. Only a refresh changes that record."""

    output: Output
    scope: str
    get_fields: Callable[[], Mapping[str, Any] | None]
    """Returns the fields after the key, or None if the scope has no record."""

    def diff_records(self, codes: np.ndarray, published: PublishedRecords) -> Records:
        """Return no records, since an incremental update never changes this output."""
        return {}

    def diff_all_records(self, published: PublishedRecords) -> Iterator[Records]:
        """Yield the scope's record or its tombstone, if that differs from the published one."""
        fields = self.get_fields()
        record = _encoder.encode(self.output.record_type(self.scope, **fields)) if fields else None
        yield published.filter_changed(self.output, {encode_key([self.scope]): record})


@compile_kernel
def _update_hashes(
    hashes: np.ndarray, codes: np.ndarray, has_record: np.ndarray, value_bits: np.ndarray, is_synchronized: bool
) -> np.ndarray:
    """Store the hash of each code's column of `value_bits`, and return the indexes into `codes` where it changed."""
    changed_indexes = np.empty(len(codes), np.int64)
    changed_count = 0
    for index in range(len(codes)):
        new_hash = _ABSENT_HASH
        if has_record[index]:
            for field in range(len(value_bits)):
                new_hash = mix_hash(new_hash, value_bits[field, index])
        old_hash = hashes[codes[index]]
        if is_synchronized and old_hash == _UNKNOWN_HASH:  # A code that is new since then was never published.
            old_hash = _ABSENT_HASH
        if new_hash != old_hash:
            changed_indexes[changed_count] = index
            changed_count += 1
        hashes[codes[index]] = new_hash
    return changed_indexes[:changed_count]
