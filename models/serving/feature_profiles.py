"""Parses feature objects into profiles: lists of terms with values, independent of the JSON formatting.

A number becomes a term such as `age`, and any other value a term such as `os=ios` with the value 1. Each entry of a
list is a separate term: `taste[0]` for a number, `tags=news` for a string.
"""

from typing import NamedTuple

import numpy as np

from ..columnar.growable_table import GrowableTable
from ..columnar.id_interner import IdInterner
from ..columnar.jit import Scalar, compile_kernel, find_first_equal, mix_hash
from ..columnar.json_cells import SEPARATOR, split_into_cells, unescape_json_string
from ..columnar.string_column import StringColumn

MAX_LIST_ENTRIES = 64
"""Further entries of a list are ignored."""
MAX_VALUE_BYTES = 200
"""A longer string is ignored."""
_MAX_MAGNITUDE = 1e100  # A greater number is treated as a string, so that squares cannot overflow.
_LIST_SEPARATOR = ord("|")
_EQUALS = ord("=")
_OPEN_BRACKET = ord("[")
_CLOSE_BRACKET = ord("]")
_PLUS = ord("+")
_MINUS = ord("-")
_DECIMAL_POINT = ord(".")
_ZERO = ord("0")
_NINE = ord("9")
_EXPONENT_MARKER = ord("e")
_LOWERCASE_BIT = 32
_JSON_BOOLEANS = {b"=%b\0" % word: b"=%b\0" % word.lower() for word in (b"True", b"TRUE", b"False", b"FALSE")}


class ProfileTerms(NamedTuple):
    """A sparse matrix. Profile p has the `term_codes` and `values` from starts[p] to starts[p + 1]."""

    starts: np.ndarray
    term_codes: np.ndarray
    values: np.ndarray
    term_hashes: np.ndarray
    """Indexed by term code."""


class ProfileRows(NamedTuple):
    """A list of profiles, with repetitions: their `codes` in `matrix`, and the names of the terms by term code."""

    matrix: ProfileTerms
    term_names: StringColumn
    codes: np.ndarray


class FeatureProfiles:
    """Stores and parses each distinct feature object once. Code 0 stands for an absent object.

    Other threads may read while one thread adds objects.

    >>> profiles = FeatureProfiles()
    >>> features = '{"age": "4.5e1", "geo": {"zip": "02134"}, "taste": [0.25, -1]}'
    >>> profiles.intern_objects(StringColumn.from_strings([features])).tolist()
    [1]
    >>> dict(zip(profiles.term_names.strings.tolist(), profiles.term_matrix.values.tolist()))
    {'age': 45.0, 'geo.zip=02134': 1.0, 'taste[0]': 0.25, 'taste[1]': -1.0}
    """

    def __init__(self) -> None:
        self.json_objects = IdInterner(reserve_empty_id=True)
        self.term_names = IdInterner()
        self._starts = GrowableTable(np.int64)
        self._term_codes = GrowableTable(np.int32)
        self._values = GrowableTable(np.float64)
        self._term_hashes = GrowableTable(np.int64)
        self._profile_hashes = GrowableTable(np.int64)
        self._starts.grow_to(2)
        self._profile_hashes.grow_to(1)

    @property
    def term_matrix(self) -> ProfileTerms:
        """The terms and values of all profiles so far."""
        return ProfileTerms(self._starts.rows, self._term_codes.rows, self._values.rows, self._term_hashes.rows)

    @property
    def profile_hashes(self) -> np.ndarray:
        """By profile code, a hash of the terms and values that does not depend on their order."""
        return self._profile_hashes.rows

    def select_rows(self, profile_codes: np.ndarray) -> ProfileRows:
        """Return the profiles `profile_codes`, without copying their terms."""
        return ProfileRows(self.term_matrix, self.term_names.strings, profile_codes.astype(np.int64))

    def intern_objects(self, json_objects: StringColumn) -> np.ndarray:
        """Return the profile code of each JSON object, and parse the objects that are new."""
        previous_count = len(self.json_objects)
        codes = self.json_objects.intern_ids(json_objects)
        if len(self.json_objects) > previous_count:
            for cells, cell_counts in split_into_cells(self.json_objects.strings[previous_count:]):
                self._append_profiles(cells, cell_counts)
            _hash_profiles(self.term_matrix, previous_count, self._profile_hashes.grow_to(len(self.json_objects)))
        return codes

    def _append_profiles(self, cells: StringColumn, cell_counts: np.ndarray) -> None:
        """Append a profile for each object. Object i has the next cell_counts[i] name-value `cells`."""
        byte_count = int(cells.starts[-1])
        max_term_count = len(cells) + np.count_nonzero(cells.data[:byte_count] == _LIST_SEPARATOR)
        has_lists = max_term_count > len(cells)
        max_name_bytes = (byte_count + 4 * len(cells)) * (MAX_LIST_ENTRIES if has_lists else 1)
        names = StringColumn(np.empty(max_name_bytes, np.uint8), np.empty(max_term_count + 1, np.int64))
        values = np.empty(max_term_count)
        ends = _parse_terms(cells.data, cells.starts, cell_counts, names.data, names.starts, values)

        name_indexes, distinct_names = IdInterner.factorize_column(names[: ends[-1]])
        previous_term_count = len(self.term_names)
        term_codes = self.term_names.intern_ids(_normalize_term_names(distinct_names))[name_indexes]
        _append_rows(self._term_hashes, self.term_names.strings[previous_term_count:].compute_hashes())

        # If an object has the same term twice, the first occurrence wins.
        first_occurrences = find_first_equal(np.concatenate(([0], ends)), term_codes)
        unique_indexes = (first_occurrences == np.arange(len(term_codes))).nonzero()[0]
        _append_rows(self._starts, unique_indexes.searchsorted(ends) + len(self._term_codes.rows))
        _append_rows(self._term_codes, term_codes[unique_indexes])
        _append_rows(self._values, values[unique_indexes])


def _append_rows(table: GrowableTable, rows: np.ndarray) -> None:
    previous_count = len(table.rows)
    table.grow_to(previous_count + len(rows))[previous_count:] = rows


def _normalize_term_names(names: StringColumn) -> StringColumn:
    """Resolve JSON escapes, and convert spreadsheet booleans such as `TRUE` to lower case."""
    buffer = bytes(names.get_buffer())
    if b"\\" in buffer:
        buffer = b"\0".join([*map(unescape_json_string, names.to_bytes_list()), b""])
    for variant, normalized in _JSON_BOOLEANS.items():
        buffer = buffer.replace(variant, normalized)
    return StringColumn.from_bytes(buffer)


@compile_kernel
def _parse_terms(
    data: np.ndarray,
    cell_starts: np.ndarray,
    cell_counts: np.ndarray,
    name_data: np.ndarray,
    name_starts: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """Fill `name_data`, `name_starts` and `values` with the terms. Return the cumulative term count of each object."""
    ends = np.empty(len(cell_counts), np.int64)
    name_starts[0] = 0
    term_count = 0
    first_cell = 0
    for row in range(len(cell_counts)):
        for cell in range(first_cell, first_cell + cell_counts[row]):
            key_start = cell_starts[cell]
            cell_end = cell_starts[cell + 1] - 1
            key_end = key_start
            while data[np.uint64(key_end)] != SEPARATOR:
                key_end += 1
            entry_start = key_end + 1
            entry_index = 0
            while entry_start < cell_end and entry_index < MAX_LIST_ENTRIES:
                entry_end = entry_start
                while entry_end < cell_end and data[np.uint64(entry_end)] != _LIST_SEPARATOR:
                    entry_end += 1
                if 0 < entry_end - entry_start <= MAX_VALUE_BYTES:
                    value = _parse_number(data, entry_start, entry_end)
                    offset = _copy_bytes(data, key_start, key_end, name_data, name_starts[term_count])
                    if np.isnan(value):  # The term is `key=entry`.
                        value = 1.0
                        name_data[offset] = _EQUALS
                        offset = _copy_bytes(data, entry_start, entry_end, name_data, offset + 1)
                    elif entry_index or entry_end < cell_end:  # The term is `key[entry_index]`.
                        name_data[offset] = _OPEN_BRACKET
                        offset += 1
                        if entry_index >= 10:
                            name_data[offset] = _ZERO + entry_index // 10
                            offset += 1
                        name_data[offset] = _ZERO + entry_index % 10
                        name_data[offset + 1] = _CLOSE_BRACKET
                        offset += 2
                    name_data[offset] = 0
                    values[term_count] = value
                    term_count += 1
                    name_starts[term_count] = offset + 1
                entry_start = entry_end + 1
                entry_index += 1
        first_cell += cell_counts[row]
        ends[row] = term_count
    return ends


@compile_kernel
def _copy_bytes(source: np.ndarray, start: Scalar, stop: Scalar, target: np.ndarray, offset: Scalar) -> Scalar:
    """Copy source[start:stop] to `target` at `offset`, and return the offset after the copy."""
    for k in range(stop - start):
        target[np.uint64(offset + k)] = source[np.uint64(start + k)]
    return offset + stop - start


@compile_kernel
def _parse_number(data: np.ndarray, start: Scalar, stop: Scalar) -> float:
    """Parse data[start:stop] to 15 significant digits, or return NaN if it is not a number.

    A value with a leading zero, such as a postcode, is not a number.
    """
    i = start
    sign = -1.0 if data[i] == _MINUS else 1.0
    if data[i] == _MINUS or data[i] == _PLUS:
        i += 1
    if i + 1 < stop and data[i] == _ZERO and _ZERO <= data[i + 1] <= _NINE:
        return np.nan
    mantissa = 0
    power = 0
    digit_count = 0
    point_count = 0
    while i < stop and (_ZERO <= data[i] <= _NINE or data[i] == _DECIMAL_POINT):
        if data[i] == _DECIMAL_POINT:
            point_count += 1
        elif mantissa < 10**14:
            mantissa = 10 * mantissa + np.int64(data[i]) - _ZERO
            power -= point_count
            digit_count += 1
        else:
            power += 1 - point_count
        i += 1
    if i + 1 < stop and data[i] | _LOWERCASE_BIT == _EXPONENT_MARKER:
        exponent = 0
        exponent_sign = -1 if data[i + 1] == _MINUS else 1
        has_sign = i + 2 < stop and (data[i + 1] == _MINUS or data[i + 1] == _PLUS)
        i += 2 if has_sign else 1
        while i < stop and _ZERO <= data[i] <= _NINE and exponent < 100:
            exponent = 10 * exponent + np.int64(data[i]) - _ZERO
            i += 1
        power += exponent_sign * exponent
    if i < stop or not digit_count or point_count > 1:
        return np.nan
    if not mantissa:
        return 0.0
    magnitude = mantissa * 10.0**power if power > 0 else mantissa / 10.0**-power
    return sign * magnitude if magnitude <= _MAX_MAGNITUDE else np.nan


@compile_kernel
def _hash_profiles(matrix: ProfileTerms, first_profile: int, profile_hashes: np.ndarray) -> None:
    """Fill `profile_hashes` from `first_profile` on. Each is a sum, so the order of the terms has no effect."""
    value_bits = matrix.values.view(np.int64)
    for profile in range(first_profile, len(profile_hashes)):
        for i in range(matrix.starts[profile], matrix.starts[profile + 1]):
            profile_hashes[profile] += mix_hash(matrix.term_hashes[matrix.term_codes[i]], value_bits[i])
