"""Decides which records describe the same display.

- Records with the same `event_id` and `item_id` are one display.
- Records with a `user_id` but no `event_id` are one display if all their fields are equal.
- An *anonymous* record has neither id, so equal records may come from different users. Each gets a *copy number* when
  it is read, and two are one display only if all their fields and their copy numbers are equal.

The copy number is stored in `event_id`, after `COPY_PREFIX`, so it survives every format that an event can be written
in. An anonymous record without a number is copy 0.
"""

from collections.abc import Iterable

import numpy as np

from ..columnar.frame import Frame, take_rows
from ..columnar.growable_table import GrowableTable
from ..columnar.id_interner import RecordInterner
from ..columnar.jit import compile_kernel, mix_hash
from ..columnar.string_column import StringColumn
from .feature_profiles import FeatureProfiles

COPY_PREFIX = "marketrank.copy."


def find_anonymous_rows(frame: Frame) -> np.ndarray:
    """Return the indexes of the anonymous records that have no copy number."""
    return ((frame["event_id"].get_byte_lengths() == 0) & (frame["user_id"].get_byte_lengths() == 0)).nonzero()[0]


def set_copy_numbers(frame: Frame, rows: np.ndarray, copy_numbers: Iterable[object]) -> Frame:
    """Return `frame` with `copy_numbers` at the indexes `rows`."""
    event_ids = StringColumn.from_strings([f"{COPY_PREFIX}{number}" for number in copy_numbers])
    return frame | {"event_id": frame["event_id"].replace_rows(rows, event_ids)}


class CopyCounter:
    """Numbers the equal anonymous records of one file, HTTP body or data frame from 0, in their order of arrival."""

    def __init__(self) -> None:
        self._content_hashes = RecordInterner(np.int64)
        self._occurrence_counts = GrowableTable(np.int64)

    def number_copies(self, frame: Frame) -> Frame:
        """Return `frame` with copy numbers that continue from the frames of earlier calls."""
        rows = find_anonymous_rows(frame)
        if not len(rows):
            return frame
        records = take_rows(frame, rows)
        parts = [records["ts"], records["clicked"], records["propensity"]]
        parts += [records[name].compute_hashes() for name in ("placement", "item_id")]
        for name in ("features", "item_features"):
            profiles = FeatureProfiles()
            profile_codes = profiles.intern_objects(records[name])
            parts.append(profiles.profile_hashes[profile_codes])
        content_codes = self._content_hashes.intern_records(combine_hashes(np.array(parts, np.int64)))
        occurrence_counts = self._occurrence_counts.grow_to(len(self._content_hashes.records))
        copy_numbers = _count_occurrences(content_codes, occurrence_counts)
        if not copy_numbers.any():
            return frame
        return set_copy_numbers(frame, rows[copy_numbers > 0], copy_numbers[copy_numbers > 0].tolist())


def hash_event_ids(frame: Frame) -> Frame:
    """Replace `event_id` by its hash, which is 0 for an absent id and for copy 0, and add the column `is_copy`.

    A frame that already has `is_copy` is returned unchanged.
    """
    if "is_copy" in frame:
        return frame
    hashes = frame["event_id"].compute_hashes()
    is_copy = frame["event_id"].starts_with(COPY_PREFIX.encode())
    if is_copy.any():
        hashes[hashes == StringColumn.from_strings([f"{COPY_PREFIX}0"]).compute_hashes()[0]] = 0
    return frame | {"event_id": hashes, "is_copy": is_copy}


def compute_request_keys(frame: Frame) -> np.ndarray:
    """Return a hash of each record's `event_id` and `item_id`, or 0 if its `event_id` is absent or a copy number.

    `frame` must be a result of `hash_event_ids`. The links of erasures store these keys, so they must never change.
    """
    keys = combine_hashes(np.array([frame["event_id"], frame["item_id"].compute_hashes()]))
    return np.where((frame["event_id"] != 0) & ~frame["is_copy"], keys, 0)


@compile_kernel
def combine_hashes(parts: np.ndarray) -> np.ndarray:
    """Return one hash for each column of the integer matrix `parts`."""
    hashes = np.empty(parts.shape[1], np.int64)
    for i in range(len(hashes)):
        combined = np.int64(0)
        for part in range(len(parts)):
            combined = mix_hash(combined, parts[part, i])
        hashes[i] = combined
    return hashes


@compile_kernel
def _count_occurrences(codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return how often each code has occurred before, and update `counts`."""
    previous_counts = np.empty(len(codes), np.int64)
    for i in range(len(codes)):
        previous_counts[i] = counts[codes[i]]
        counts[codes[i]] += 1
    return previous_counts
