"""Each condition for the verdicts `target` and `avoid`, at its boundary."""

import numpy as np
import pytest

from marketrank.models import AdsSettings
from marketrank.models.ads.segments.pairs import PAIR
from marketrank.models.ads.segments.verdicts import CandidateSegment, HoldoutPairs, assign_verdicts


def make_group(row_count, conversions, *, value=10, recent_count=0, is_large=True, advertiser=1, rows_per_user=1):
    """Return held-out pairs that cost 1 each, of which the first `conversions` convert with `value`."""
    indices = np.arange(row_count)
    labels = indices < conversions
    rows = np.zeros(row_count, PAIR)
    rows["user"] = indices // rows_per_user
    rows["cost_micros"] = 10**6
    rows["value_micros"] = np.where(labels, value * 10**6, 0)
    rows["roi"] = np.where(labels, value, 0)
    rows["is_on_large_item"] = is_large
    rows["advertiser"] = advertiser
    return HoldoutPairs(rows, labels, indices < recent_count)


def judge_first_group(*groups, tree_values=(2.0,), reach=1000, has_values=True, **settings):
    """Return the result for `groups[0]`. All groups form the holdout, and those with a tree value are candidates."""
    holdout = HoldoutPairs(*map(np.concatenate, zip(*groups, strict=True)))
    group_indices = np.arange(len(groups)).repeat([len(group.rows) for group in groups])
    holdout.rows["user"] += 100_000 * group_indices
    candidates = [CandidateSegment(value, reach, group_indices == index) for index, value in enumerate(tree_values)]
    advertisers = holdout.rows["advertiser"]
    advertiser_rates = [holdout.labels[advertisers == code].mean() for code in np.unique(advertisers)]
    references = {"category": holdout.labels.mean(), "advertisers": np.mean(advertiser_rates)}
    return assign_verdicts(candidates, holdout, references, has_values, AdsSettings(**settings))[0]


def get_verdict(*groups, **options):
    return judge_first_group(*groups, **options)["verdict"]


GOOD = make_group(200, 40)
AVERAGE = make_group(2000, 100)
BAD = make_group(1000, 5)


def test_a_target_needs_a_tree_value_above_1():
    assert [get_verdict(GOOD, AVERAGE, tree_values=[value]) for value in (1.01, 1, 0.5)] == [
        "target",
        "neutral",
        "neutral",
    ]


def test_a_target_needs_a_reach_above_the_minimum():
    assert [get_verdict(GOOD, AVERAGE, reach=reach) for reach in (51, 50)] == ["target", "neutral"]


def test_a_target_must_not_exceed_the_maximum_share_of_recent_conversions():
    verdicts = [
        get_verdict(make_group(500, 100, recent_count=conversions), AVERAGE, max_recent_share=0.29)
        for conversions in (29, 30)
    ]
    assert verdicts == ["target", "neutral"]
    assert get_verdict(make_group(500, 100, recent_count=100), AVERAGE) == "target"


def test_a_target_needs_five_conversions():
    assert [get_verdict(make_group(conversions, conversions), AVERAGE) for conversions in (5, 4)] == [
        "target",
        "neutral",
    ]


def test_a_target_must_beat_the_pooled_rate_of_the_large_line_items():
    small_groups = make_group(200, 40, is_large=False), make_group(2000, 20, is_large=False)
    assert [get_verdict(*small_groups, make_group(100, conversions)) for conversions in (19, 20)] == [
        "target",
        "neutral",
    ]


def test_a_target_must_not_fall_below_the_mean_of_the_advertisers():
    # The first advertiser's rate is 140 / 2200, so the mean is 0.18 and then 0.23, against the segment's 0.2.
    assert [get_verdict(GOOD, AVERAGE, make_group(10, conversions, advertiser=2)) for conversions in (3, 4)] == [
        "target",
        "neutral",
    ]


def test_a_target_must_reach_the_roi_of_the_category_if_conversions_have_values():
    assert [get_verdict(make_group(200, 40, value=value), make_group(2000, 100, value=40)) for value in (10, 9)] == [
        "target",
        "neutral",
    ]
    assert get_verdict(make_group(200, 40, value=9), make_group(2000, 100, value=40), has_values=False) == "target"


def test_a_target_must_pass_the_fisher_test():
    # The hypergeometric tails of 10 and of 9 in 100, against 100 in 2000, are 0.033 and 0.071.
    assert [get_verdict(make_group(100, conversions), AVERAGE) for conversions in (10, 9)] == ["target", "neutral"]


def test_the_fisher_test_corrects_for_the_number_of_segments():
    assert get_verdict(make_group(100, 10), AVERAGE, tree_values=(2.0, 0.9)) == "neutral"


def test_the_fisher_test_corrects_for_users_with_many_rows():
    assert [get_verdict(make_group(100, 20, rows_per_user=row_count), AVERAGE) for row_count in (1, 20)] == [
        "target",
        "neutral",
    ]


def test_avoid_needs_a_tree_value_below_1():
    assert [get_verdict(BAD, AVERAGE, tree_values=[value]) for value in (0.99, 1)] == ["avoid", "neutral"]


def test_avoid_needs_the_whole_interval_below_the_reference():
    # With no conversions the interval ends at 3.84 / (n + 3.84): 0.037 and 0.071, against about 0.048.
    assert [get_verdict(make_group(row_count, 0), AVERAGE, tree_values=[0.5]) for row_count in (100, 50)] == [
        "avoid",
        "neutral",
    ]


def test_avoid_gives_the_effect_of_dropping_the_segment():
    assert judge_first_group(BAD, AVERAGE, tree_values=[0.5])["avoid"] == {
        "reference": "category",
        "ratio": pytest.approx(0.005 / 0.035, rel=1e-5),
        "spend_saved": 1000,
        "conversions_lost": 5,
    }


def test_avoid_may_compare_with_the_mean_of_the_advertisers():
    avoid = judge_first_group(make_group(1000, 50), AVERAGE, make_group(100, 25, advertiser=2), tree_values=[0.5])[
        "avoid"
    ]
    assert (avoid["reference"], avoid["ratio"]) == ("advertisers", pytest.approx(0.05 / 0.15, rel=1e-5))


@pytest.mark.parametrize("value", [0.5, 2.0])
def test_a_segment_without_held_out_rows_is_neutral(value):
    result = judge_first_group(make_group(0, 0), AVERAGE, tree_values=[value])
    assert [result[name] for name in ("verdict", "rate_low", "rate_high", "roi")] == ["neutral", 0, 1, None]
