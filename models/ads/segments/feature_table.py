"""Converts the events' `features`, one JSON object each, into columns."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...columnar.id_interner import IdInterner
from ...columnar.jit import compile_kernel
from ...columnar.json_cells import SEPARATOR, split_into_cells, unescape_json_string
from ...columnar.string_column import StringColumn
from .feature_column import FeatureColumn

_CHUNK_EVENTS = 1 << 14


class _CellChunk(NamedTuple):
    """Consecutive events from `first_event` on: each one's number of cells, and all their cell codes in order."""

    first_event: int
    cell_counts: np.ndarray
    cell_codes: np.ndarray


class AdFeatureTable:
    """Stores each distinct cell, a (name, value) pair, once, and each event as a list of cell codes.

    Do not call `add_objects` after any other method.

    >>> objects = StringColumn.from_strings(['{"geo": {"city": "Oslo"}, "sites": ["a", 1, null]}', ""])
    >>> AdFeatureTable(objects).list_profiles()
    [[('geo.city', 'Oslo'), ('sites', 'a|1')], []]
    """

    def __init__(self, objects: StringColumn | None = None) -> None:
        self._cells = IdInterner()
        self._event_count = 0
        self._chunks: list[_CellChunk] = []
        if objects is not None:
            self.add_objects(objects)

    def add_objects(self, objects: StringColumn) -> None:
        """Append one event for each JSON object in `objects`."""
        for start in range(0, len(objects), _CHUNK_EVENTS):
            batches = split_into_cells(objects[start:][:_CHUNK_EVENTS])
            interned = [(counts, self._cells.intern_ids(cells)) for cells, counts in batches]
            cell_counts, cell_codes = map(np.concatenate, zip(*interned, strict=True))
            cell_codes = cell_codes.astype(np.min_scalar_type(len(self._cells)))
            self._chunks.append(_CellChunk(self._event_count, cell_counts, cell_codes))
            self._event_count += len(cell_counts)

    def count_presence(self, event_mask: np.ndarray) -> dict[str, int]:
        """Return, by feature, how many events in `event_mask` have a value. Features with no value are omitted."""
        names, name_codes, values = self._parsed_cells
        counts = np.bincount(name_codes, self._count_cells(event_mask) * (values.get_byte_lengths() > 0), len(names))
        return {name: int(count) for name, count in zip(names.strings.tolist(), counts.tolist(), strict=True) if count}

    def build_columns(
        self, features: Sequence[str], event_indices: np.ndarray, event_mask: np.ndarray | None = None
    ) -> dict[str, FeatureColumn]:
        """Return a column for each of `features`, with a row for each of `event_indices`.

        A column's `values` are those of all events in `event_mask`, or of all events if it is None.
        """
        names, name_codes, values = self._parsed_cells
        column_by_name = np.full(len(names) + 1, -1)  # The last element takes the features that no event has.
        column_by_name[names.find_codes(StringColumn.from_strings(features))] = np.arange(len(features))
        column_by_cell = column_by_name[name_codes]
        if event_mask is not None:
            column_by_cell[self._count_cells(event_mask) == 0] = -1
        sorted_cells = column_by_cell.argsort(kind="stable")
        bounds = column_by_cell[sorted_cells].searchsorted(np.arange(len(features) + 1))
        value_code_by_cell = np.zeros(len(name_codes), np.int32)
        columns = {}
        for index, feature in enumerate(features):
            cells = sorted_cells[bounds[index] : bounds[index + 1]]
            interner = IdInterner(reserve_empty_id=True)
            value_code_by_cell[cells] = interner.intern_ids(values[cells])
            codes = np.zeros(len(event_indices), np.min_scalar_type(len(interner)))
            columns[feature] = FeatureColumn(codes, interner.strings)

        order = event_indices.argsort()
        sorted_events = event_indices[order].astype(np.int64)
        for first_event, cell_counts, cell_codes in self._chunks:
            span = slice(*sorted_events.searchsorted([first_event, first_event + len(cell_counts)]))
            block = np.zeros((len(features), span.stop - span.start), np.int32)
            _fill_value_codes(
                block,
                sorted_events[span] - first_event,
                np.r_[0, cell_counts.cumsum()],
                cell_codes.astype(np.int64),
                column_by_cell,
                value_code_by_cell,
            )
            for column, codes in zip(columns.values(), block, strict=True):
                column.codes[order[span]] = codes
        return columns

    def list_profiles(self) -> list[list[tuple[str, str]]]:
        """Return each event's non-missing (name, value) pairs, sorted by name. Features compare as these lists."""
        names, name_codes, values = self._parsed_cells
        cells = list(zip(names.strings[name_codes].tolist(), values.tolist(), strict=True))
        profiles = []
        for chunk in self._chunks:
            for cell_codes in np.split(chunk.cell_codes, chunk.cell_counts.cumsum()[:-1]):
                values_by_name = dict(cells[code] for code in cell_codes.tolist())
                profiles.append(sorted((name, value) for name, value in values_by_name.items() if value))
        return profiles

    @cached_property
    def _parsed_cells(self) -> tuple[IdInterner, np.ndarray, StringColumn]:
        """The distinct names, each cell's name code, and each cell's value."""
        # Names are at even indices, and values at odd ones.
        parts = StringColumn.from_bytes(bytes(self._cells.strings.get_buffer()).replace(bytes([SEPARATOR]), b"\0"))
        if (parts.data == ord("\\")).any():
            parts = StringColumn.from_bytes(b"\0".join([*map(unescape_json_string, parts.to_bytes_list()), b""]))
        names = IdInterner()
        return names, names.intern_ids(parts[np.arange(0, len(parts), 2)]), parts[np.arange(1, len(parts), 2)]

    def _count_cells(self, event_mask: np.ndarray) -> np.ndarray:
        """Return the number of occurrences of each cell in the events of `event_mask`."""
        counts = np.zeros(len(self._cells), np.int64)
        for first_event, cell_counts, cell_codes in self._chunks:
            is_counted = event_mask[first_event : first_event + len(cell_counts)].repeat(cell_counts)
            np.add.at(counts, cell_codes[is_counted], 1)
        return counts


@compile_kernel
def _fill_value_codes(
    block: np.ndarray,
    events: np.ndarray,
    starts: np.ndarray,
    cell_codes: np.ndarray,
    column_by_cell: np.ndarray,
    value_code_by_cell: np.ndarray,
) -> None:
    """Set `block[column, row]` to the value code of `events[row]`. If an event repeats a name, the last value wins."""
    for row in range(len(events)):
        for i in range(starts[events[row]], starts[events[row] + 1]):
            cell = cell_codes[i]
            if column_by_cell[cell] >= 0:
                block[column_by_cell[cell], row] = value_code_by_cell[cell]
