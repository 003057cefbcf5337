"""The oracle of labor and ads scores, against golden values and independently calculated cases."""

import csv
import gzip
from datetime import datetime

import pytest
from pytest import approx

from oracles import reference
from oracles.golden import (
    GOLDEN_JOBS,
    GOLDEN_MOVES,
    get_column,
    make_ad_event,
    make_application,
    make_golden_ad_events,
    make_golden_applications,
)
from oracles.reference import DAY_MS
from support.paths import require_real_data


@pytest.mark.parametrize("job_count", [1, 2, 3, 4])
def test_golden_jobs_give_the_golden_ratings_and_importances(job_count):
    _, _, ratings, importance = GOLDEN_JOBS[job_count - 1]
    scores = reference.compute_labor_scores(make_golden_applications(job_count))
    assert get_column(scores["worker-scores"], "rating") == approx(dict(zip("ABCD", ratings, strict=True)), abs=1e-6)
    assert scores["job-scores"]["default", f"j{job_count}"]["importance"] == importance


def test_an_employers_weight_is_computed_after_all_their_jobs():
    assert reference.compute_labor_scores(make_golden_applications())["employer-scores"] == {
        ("default", "e1"): {"weight": 1, "jobs": 2},
        ("default", "e2"): {"weight": approx(2 / 9), "jobs": 2},
    }


def test_without_weighting_a_low_weight_employer_changes_ratings_in_full():
    rating = reference.compute_labor_scores(make_golden_applications(3), weighted=False)["worker-scores"][
        "default", "A"
    ]["rating"]
    assert rating == approx(0.141648 + 3 * (5.568879 - 0.141648), abs=1e-5)


@pytest.mark.parametrize(("actions", "rating_changes"), GOLDEN_MOVES)
def test_new_workers_ratings_change_by_the_golden_amounts(actions, rating_changes):
    workers = reference.compute_labor_scores(
        [make_application(1, f"w{i}", action) for i, action in enumerate(actions)]
    )["worker-scores"]
    assert [workers["default", f"w{i}"]["rating"] - 1 for i in range(len(actions))] == approx(rating_changes)


def test_a_huge_rating_gap_does_not_overflow():
    assert [reference.compute_expected_points(0, gap) for gap in (200_000, -200_000)] == approx([0, 1])


@pytest.mark.parametrize(
    ("history", "expected_action"),
    [
        ([(1, "applied")], None),
        ([(1, "interview"), (2, "interview"), (3, "shortlist"), (4, "reject")], (4, 1)),
        ([(1, "ignore"), (2, "reject"), (2, "hide")], (1, 2)),
        ([(1, "hire"), (2, "retract")], None),
        ([(1, "hire"), (2, "retract"), (2, "reject")], (0, 2)),
    ],
)
def test_an_application_resolves_to_one_action(history, expected_action):
    assert reference.resolve_action([make_application(ts, "w", action) for ts, action in history]) == expected_action


def test_erasures_remove_a_worker_and_blank_an_employer_up_to_their_ts():
    erasures = [{"ts": 3, "subject": "worker", "id": "D"}, {"ts": 3, "subject": "employer", "id": "e2"}]
    scores = reference.compute_labor_scores(make_golden_applications(), erasures)
    assert get_column(scores["worker-scores"], "jobs") == {"A": 3, "B": 4, "C": 3, "D": 1}
    assert get_column(scores["job-scores"], "employer_id") == {"j1": "e1", "j2": None, "j3": None, "j4": "e1"}


def test_the_top_three_on_travel_stack_exchange_are_the_golden_ones():
    with gzip.open(require_real_data("se_travel.csv.gz"), "rt", encoding="utf-8") as file:
        rows = [{field: value for field, value in row.items() if value} for row in csv.DictReader(file)]
    events = [row | {"ts": int(datetime.fromisoformat(row["ts"]).timestamp() * 1000)} for row in rows]
    ratings = get_column(reference.compute_labor_scores(events)["worker-scores"], "rating")
    top_workers = [(worker, round(ratings[worker], 2)) for worker in sorted(ratings, key=ratings.get, reverse=True)[:3]]
    assert top_workers == [("w002575", 238.30), ("w003204", 223.63), ("w001919", 204.27)]


def test_golden_edges_give_the_golden_scores():
    scores = reference.compute_ads_scores(make_golden_ad_events())
    line_item_scores = {"A": 0.437465, "B": 0.536158, "C": 0.026378}
    user_scores = {"u1": 1.749859, "u2": 0.536158, "u3": 0.536158, "u5": 0.052755}
    assert get_column(scores["line-item-scores"], "score") == approx(line_item_scores, abs=1e-6)
    assert get_column(scores["user-scores"], "score") == approx(user_scores, abs=1e-6)
    assert scores["advertiser-scores"] == {("c", "adv"): {"score": approx(1), "users": 5}}


def test_one_more_impression_gives_the_golden_shift():
    items = reference.compute_ads_scores([*make_golden_ad_events(), make_ad_event(3, "impression", "A", "u1", cost=1)])[
        "line-item-scores"
    ]
    assert get_column(items, "score") == approx({"A": 0.401774, "B": 0.559922, "C": 0.038305}, abs=1e-6)
    counts = {"users": 3, "impressions": 1, "clicks": 3, "conversions": 1, "cost": 4, "value": 4}
    assert counts.items() <= items["c", "A"].items()


@pytest.mark.parametrize("event_types", [["click", "conversion"], ["click"]])
def test_two_unconnected_equal_pairs_get_half_each(event_types):
    events = [make_ad_event(1, event_type, item, user_id=item) for item in "AB" for event_type in event_types]
    assert get_column(reference.compute_ads_scores(events)["line-item-scores"], "score") == approx({"A": 0.5, "B": 0.5})


def test_order_and_duplicates_do_not_change_labor_scores():
    assert reference.compute_labor_scores(make_golden_applications()[::-1] * 2) == reference.compute_labor_scores(
        make_golden_applications()
    )


def test_order_and_duplicates_do_not_change_ads_scores():
    assert reference.compute_ads_scores(make_golden_ad_events()[::-1] * 2) == reference.compute_ads_scores(
        make_golden_ad_events()
    )


@pytest.mark.parametrize(("cost", "score"), [(None, 1), (0, 1), (0.000001, 1000), (3, 0.333)])
def test_roi_treats_no_cost_as_one_floors_small_costs_and_rounds_down(cost, score):
    users = reference.compute_ads_scores(
        [make_ad_event(1, "click", "A", cost=cost), make_ad_event(2, "conversion", "A")]
    )["user-scores"]
    assert users == {("c", "u"): {"score": approx(score), "last_ts": 2}}


@pytest.mark.parametrize(
    ("click_age", "impression_age", "expected_items"),
    [(7 * DAY_MS, 0, ["clicked"]), (7 * DAY_MS + 1, DAY_MS, ["seen"]), (-1, DAY_MS + 1, [])],
)
def test_a_conversion_is_attributed_to_the_last_click_or_else_the_last_impression(
    click_age, impression_age, expected_items
):
    now = 10 * DAY_MS
    events = [
        make_ad_event(now, "conversion"),
        make_ad_event(now - click_age, "click", "clicked"),
        make_ad_event(now - impression_age, "impression", "seen"),
        make_ad_event(now, "click", "rival", advertiser_id="another"),
    ]
    conversions = get_column(reference.compute_ads_scores(events)["line-item-scores"], "conversions")
    assert [item for item, count in conversions.items() if count] == expected_items


@pytest.mark.parametrize(
    ("void_ts", "expected_items"), [(DAY_MS - 1, {"A", "B"}), (DAY_MS, {"B"}), (99 * DAY_MS, {"B"})]
)
def test_a_void_cancels_unless_expired_and_never_advances_stream_time(void_ts, expected_items):
    events = [
        make_ad_event(DAY_MS - 1, "click", "expired"),
        make_ad_event(DAY_MS, "click", "B"),
        make_ad_event(15 * DAY_MS, "click", "B"),
        make_ad_event(29 * DAY_MS, "click", "B"),
        make_ad_event(30 * DAY_MS, "click", "A", event_id="x"),
        make_ad_event(void_ts, "void", event_id="x"),
    ]
    assert set(get_column(reference.compute_ads_scores(events)["line-item-scores"], "score")) == expected_items


def test_an_erased_event_still_advances_stream_time():
    events = [make_ad_event(0, "click", "A", "stays"), make_ad_event(30 * DAY_MS, "click", "A", "leaves")]
    assert (
        reference.compute_ads_scores(events, [{"ts": 30 * DAY_MS, "subject": "user", "id": "leaves"}])[
            "line-item-scores"
        ]
        == {}
    )


@pytest.mark.parametrize(
    ("days", "expected_day"),
    [
        ([0, 1, 2, 300], 2),
        ([0, 1, 2, 300, 301], 2),
        ([0, 1, 2, 300, 301, 302], 302),
        ([0, 0.1, 0.2, 3.2], 3.2),
        ([0, 2, 4, 14], 14),
        ([0, 2, 4, 15], 4),
        ([-365, 0, 2, 4, 300], 4),
        ([*range(20), *range(100, 108)], 19),
        ([*range(20), *range(100, 109)], 108),
    ],
)
def test_stream_time_ignores_a_few_events_after_a_long_gap(days, expected_day):
    events = [make_ad_event(round(day * DAY_MS), "click", "A") for day in days]
    assert reference.compute_stream_time(events * 2) == round(expected_day * DAY_MS)


def test_an_edge_has_the_features_of_its_first_effective_event():
    events = [
        make_ad_event(5, "conversion", value=3),
        make_ad_event(2, "click", "A", cost=0.5, features={"os": "android"}),
        make_ad_event(2, "impression", "A", cost=0.25, event_id="x", features={"os": "ios"}),
        make_ad_event(1, "impression", "A", cost=9, event_id="x", features={"os": "linux"}),
    ]
    first_event_fields = {
        "first_ts": 2,
        "first_type": "impression",
        "features": {"os": "ios"},
        "first_conversion_ts": 5,
    }
    assert reference.list_edges(events) == {
        "c": [{"user_id": "u", "line_item_id": "A", "cost": 0.75, "value": 3} | first_event_fields]
    }
