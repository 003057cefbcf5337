"""A frame is a batch of events of one kind, stored as named columns of equal length."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .id_interner import IdInterner
from .string_column import StringColumn

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
ABSENT = -1
"""The null value of an amount column. It sorts before every non-negative amount."""

ROW_ID = "row_id"
"""The name of an optional column that identifies each event's stored row. The engine adds it, and never stores it."""

Frame = dict[str, Any]
"""Each column is a NumPy array or a `StringColumn`. Every frame has the column `ts`, in epoch milliseconds."""


def take_rows(frame: Frame, rows: slice | np.ndarray) -> Frame:
    """Return the rows of `frame` that a slice or an array of indexes selects."""
    return {name: column[rows] for name, column in frame.items()}


def concat_frames(frames: Sequence[Frame]) -> Frame:
    """Concatenate one or more frames that have the same columns."""
    if len(frames) == 1:
        return frames[0]
    result = {}
    for name, column in frames[0].items():
        concatenate = StringColumn.concat_columns if isinstance(column, StringColumn) else np.concatenate
        result[name] = concatenate([frame[name] for frame in frames])
    return result


def batch_frames(frames: Iterable[Frame], min_row_count: int) -> Iterator[Frame]:
    """Concatenate consecutive frames into batches of at least `min_row_count` rows. The last may be smaller."""
    batch = []
    row_count = 0
    for frame in frames:
        batch.append(frame)
        row_count += len(frame["ts"])
        if row_count >= min_row_count:
            yield concat_frames(batch)
            batch = []
            row_count = 0
    if batch:
        yield concat_frames(batch)


def split_by_label(frame: Frame, labels: np.ndarray) -> Iterator[tuple[int, Frame]]:
    """Group the rows by their non-negative integer `labels`. Labels ascend, and rows keep their order."""
    label_counts = np.bincount(labels)
    distinct_labels = label_counts.nonzero()[0]
    if len(distinct_labels) > 1:
        # NumPy sorts integers of up to 16 bits in linear time.
        frame = take_rows(frame, labels.astype(np.min_scalar_type(len(label_counts))).argsort(kind="stable"))
    bounds = pairwise([0, *label_counts[distinct_labels].cumsum().tolist()])
    return (
        (label, take_rows(frame, slice(start, stop)))
        for label, (start, stop) in zip(distinct_labels.tolist(), bounds, strict=True)
    )


def mask_equal(column: StringColumn, expected: str) -> np.ndarray:
    """Return a mask of the values in `column` that equal `expected`."""
    codes, distinct_values = IdInterner.factorize_column(column)
    return np.array([value == expected for value in distinct_values.tolist()], bool)[codes]


def split_by_column(frame: Frame, column_name: str) -> Iterator[tuple[str, Frame]]:
    """Group the rows by the values of a string column, which is omitted from the groups."""
    codes, distinct_values = IdInterner.factorize_column(frame[column_name])
    values = distinct_values.tolist()
    other_columns = {name: column for name, column in frame.items() if name != column_name}
    return ((values[code], group) for code, group in split_by_label(other_columns, codes))
