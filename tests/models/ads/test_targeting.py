"""Choosing segments for a given reach."""

import pytest

from marketrank.models.ads.segment_record import compute_rate_at_reach
from marketrank.models.ads.targeting import choose


def make_segment(verdict, reach, conversions):
    counts = {"reach": reach, "rows": reach, "conversions": conversions}
    return {"verdict": verdict, "text": verdict, "sql": verdict, "rule": []} | counts


RECORD = {
    "segments": [make_segment("target", 100, 10), make_segment("neutral", 300, 12), make_segment("avoid", 600, 6)],
    "base_rate": 0.028,
}


@pytest.mark.parametrize(
    ("reach", "expected"),
    [
        (100, ("(target)", 100, 0.1, True)),
        (101, ("((target) OR (neutral))", 400, 0.055, True)),
        (900, ("((target) OR (neutral))", 400, 0.055, False)),
    ],
)
def test_a_choice_takes_the_best_segments_until_the_reach_is_met_and_never_one_to_avoid(reach, expected):
    choice = choose(RECORD, reach)
    assert (choice["sql"], choice["reach"], choice["rate"], choice["enough"]) == expected


def test_a_choice_without_segments_selects_no_row():
    assert choose({"segments": []}, 5)["sql"] == "(1 = 0)"


def test_a_reach_of_0_is_rejected():
    with pytest.raises(ValueError, match="reach"):
        choose(RECORD, 0)


@pytest.mark.parametrize(("reach", "expected_rate"), [(100, 0.10), (250, 0.064), (1000, 0.028)])
def test_the_rate_at_a_reach_takes_the_best_segments_first(reach, expected_rate):
    assert compute_rate_at_reach([(100, 0.10), (300, 0.04), (600, 0.01)], reach) == pytest.approx(expected_rate)
