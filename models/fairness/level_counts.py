"""Bounds the number of levels that are screened, because a feature such as a URL can have millions."""

import numpy as np

from ..columnar.string_column import StringColumn

_MAX_EXACT_LEVELS = 1000
_MAX_SAMPLED_LEVELS = 1000


def sample_level_counts(levels: StringColumn, counts: np.ndarray) -> dict[str, float]:
    """Return the counts of the most frequent of the distinct `levels`, and of a sample of the others.

    The sampled counts are scaled up to represent all of those others. Levels are sampled by hash, so their order has
    no effect. Levels with the count 0 are omitted.

    >>> sample_level_counts(StringColumn.from_strings(["a", "b", "c"]), np.array([2, 0, 5]))
    {'a': 2.0, 'c': 5.0}
    """
    codes = counts.nonzero()[0]
    weights = counts[codes].astype(np.float64)
    if len(codes) > _MAX_EXACT_LEVELS + _MAX_SAMPLED_LEVELS:
        by_hash = levels[codes].compute_hashes().argsort()
        is_exact = np.zeros(len(codes), bool)
        is_exact[by_hash[(-weights[by_hash]).argsort(kind="stable")[:_MAX_EXACT_LEVELS]]] = True
        sampled = by_hash[~is_exact[by_hash]][:_MAX_SAMPLED_LEVELS]
        # Whole numbers have exact sums in any order.
        weights[sampled] = (weights[sampled] * weights[~is_exact].sum() / weights[sampled].sum()).round()
        selected = np.r_[is_exact.nonzero()[0], sampled]
        codes = codes[selected]
        weights = weights[selected]
    return dict(zip(levels[codes].tolist(), weights.tolist(), strict=True))


def pack_rows(mask: np.ndarray) -> int:
    """Return the boolean `mask` as the bit set `FeatureSummary.true_rows`."""
    return int.from_bytes(np.packbits(mask).tobytes())
