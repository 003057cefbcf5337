"""The sample of a feature's levels that is screened."""

import numpy as np
from pytest import approx

from marketrank.models.columnar.string_column import StringColumn
from marketrank.models.fairness.level_counts import sample_level_counts

COUNTS = {"home": 5000} | {f"{'hiv' if number % 4 == 0 else 'tea'}/{number}": 1 for number in range(20_000)}


def sample_counts(counts):
    return sample_level_counts(StringColumn.from_strings(list(counts)), np.array(list(counts.values())))


def test_a_bounded_sample_represents_the_infrequent_levels():
    sample = sample_counts(COUNTS)
    assert (len(sample), sample["home"]) == (2000, 5000)
    assert sum(count for level, count in sample.items() if level.startswith("hiv")) == approx(5000, rel=0.2)


def test_the_sample_does_not_depend_on_the_order_of_the_levels():
    assert sample_counts(dict(reversed(COUNTS.items()))) == sample_counts(COUNTS)
