"""Selects one page of a leaderboard by partitioning, so that only the page's ids need to be compared."""

import re

import numpy as np

from ..columnar.string_column import StringColumn


def select_top_page(
    ids: StringColumn, values: np.ndarray, search: str, page: slice
) -> tuple[np.ndarray, np.ndarray, int]:
    """Order the `ids` that contain `search` by descending value and then by id, and select `page` of them.

    Return the page's indexes into `ids`, their one-based ranks among all ids, and the number of matching ids.
    Ids whose value is NaN are excluded.

    >>> ids = StringColumn.from_strings(["c", "Ab", "b", "d"])
    >>> select_top_page(ids, np.array([5, 2, 5, np.nan]), "B", slice(0, 9))
    (array([2, 1]), array([1, 3]), 2)
    """
    is_match = ~np.isnan(values)
    if search:
        is_match &= _mask_containing(ids, search)
    indexes = is_match.nonzero()[0]
    match_count = len(indexes)
    stop = min(page.stop, match_count)
    if page.start >= stop:
        return indexes[:0], indexes[:0], match_count
    sort_keys = -values
    match_keys = sort_keys[indexes]
    # Ties need to be broken only among the keys from the page's first to its last.
    first_key, last_key = np.partition(match_keys, [page.start, stop - 1])[[page.start, stop - 1]]
    skipped_count = np.count_nonzero(match_keys < first_key)
    indexes = indexes[(match_keys >= first_key) & (match_keys <= last_key)]
    indexes = indexes[ids.argsort_codes(indexes)]
    indexes = indexes[sort_keys[indexes].argsort(kind="stable")][page.start - skipped_count : stop - skipped_count]
    ranks = 1 + np.sort(sort_keys[sort_keys <= last_key]).searchsorted(sort_keys[indexes])
    return indexes, ranks, match_count


def _mask_containing(ids: StringColumn, search: str) -> np.ndarray:
    """Return a mask of the `ids` that contain `search`, ignoring the case of ASCII letters."""
    mask = np.zeros(len(ids), bool)
    substring = search.encode(errors="replace").lower()
    if b"\0" not in substring:
        matches = re.finditer(re.escape(substring) + b"[^\0]*", bytes(ids.get_buffer()).lower())
        mask[(ids.starts - ids.starts[0]).searchsorted([match.start() for match in matches], "right") - 1] = True
    return mask
