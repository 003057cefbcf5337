"""`select_top_page`, checked against a full sort."""

import math
import random

import numpy as np

from marketrank.models.columnar.string_column import StringColumn
from marketrank.models.stats.top_k import select_top_page

ID_POOL = [first + second for first in "abAé" for second in "abc1"]
PAGE_SIZE = 4


def test_a_page_equals_the_slice_of_a_full_sort():
    rng = random.Random(1)
    for _ in range(200):
        ids = rng.sample(ID_POOL, rng.randrange(len(ID_POOL)))
        values = [rng.choice([0.0, 1.0, -2.5, math.nan]) for _ in ids]
        search = rng.choice(["", "", "a", "é", "B1", "\0"])
        start = rng.randrange(8)
        page = slice(start, start + PAGE_SIZE)
        ranked_indexes = [index for index, value in enumerate(values) if not math.isnan(value)]
        ranked_indexes.sort(key=lambda index: (-values[index], ids[index].encode()))
        matches = [index for index in ranked_indexes if search.encode().lower() in ids[index].encode().lower()]

        indexes, ranks, total = select_top_page(StringColumn.from_strings(ids), np.array(values), search, page)

        assert (indexes.tolist(), total) == (matches[page], len(matches))
        assert ranks.tolist() == [1 + sum(value > values[index] for value in values) for index in matches[page]]
