"""The oracle of the fault tests reports wrong counts, and only those."""

import json
from collections import Counter

import pytest

from support.kafka.count_checker import CountChecker


def find_violations(category, click_counts):
    """Check successive records of one line item that was sent three clicks. A count of None is a tombstone."""
    key = json.dumps([category, "l"]).encode()
    checker = CountChecker(Counter({(key, "clicks"): 3}))
    for count in click_counts:
        checker.check_record("line-item-scores", key, count and json.dumps({"clicks": count}))
    return checker.violations


@pytest.mark.parametrize(("category", "click_counts"), [("steady0", [1, 3]), ("churning0", [3, 1, None])])
def test_valid_counts_are_accepted(category, click_counts):
    assert find_violations(category, click_counts) == []


@pytest.mark.parametrize(
    ("category", "click_counts", "expected_text"),
    [
        ("churning0", [4, 3], "exceeded"),
        ("steady0", [3, 2], "decreased"),
        ("steady0", [3, None], "decreased"),
        ("steady0", [3, 3], "twice"),
    ],
)
def test_a_wrong_count_is_reported(category, click_counts, expected_text):
    [violation] = find_violations(category, click_counts)
    assert expected_text in violation
