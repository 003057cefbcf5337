"""The `Serving` class: choices, the identity of displays, the window and invalid input."""

import pytest
from pytest import approx

from marketrank.models import BadRecordError, PlacementSettings, Serving, ServingSettings

from support.builders.displays import GOLDEN_USER, STEP_MS, get_candidate_values, make_display, make_golden_displays
from support.events import DAY_MS, START_MS


def list_counts(serving):
    return [(item["item_id"], item["displays"], item["clicks"]) for item in serving.items()]


def test_each_item_is_chosen_as_often_as_its_propensity_says():
    settings = ServingSettings(placements={"default": PlacementSettings(explore=0.4)})
    serving = Serving(make_golden_displays(), settings=settings, seed=1)
    choices = [serving.choose(list("ABCD"), GOLDEN_USER) for _ in range(1000)]
    for item_id, expected in {"A": 0.1, "B": 0.1, "C": 0.4, "D": 0.4}.items():  # The new items C and D tie.
        propensities = [choice.propensity for choice in choices if choice.item_id == item_id]
        assert len(propensities) / 1000 == approx(expected, abs=0.05)
        assert propensities == approx([expected] * len(propensities))


@pytest.mark.parametrize("scheme_name", ["bayes", "literal", "logit"])
def test_a_placement_without_events_chooses_at_random(scheme_name):
    serving = Serving(make_golden_displays(), settings=ServingSettings(scheme=scheme_name))
    choice = serving.choose([1, 2, 3, 4], {"a": 1}, placement="new")
    assert get_candidate_values(choice, "propensity") == approx([0.25] * 4)


def test_a_later_click_belongs_to_its_display_whichever_arrives_first():
    displays = make_golden_displays()
    views = [display | {"clicked": False} for display in displays]
    clicks = [
        make_display(display["item_id"], True, ts=START_MS + 9 * STEP_MS, event_id=display["event_id"])
        for display in displays
        if display["clicked"]
    ]
    serving = Serving(clicks + views + clicks)
    assert list_counts(serving) == [("A", 4, 2), ("B", 2, 1)]
    assert serving.items() == Serving(displays).items()


def test_the_incremental_update_counts_a_later_click_once_and_ignores_duplicates():
    views = [make_display("AB"[index % 2], 0, event_id=index, os=index % 3 == 0) for index in range(1200)]
    clicks = [make_display("A", 1, ts=START_MS + 5, event_id=index) for index in range(0, 1200, 8)]
    expected = Serving(views + clicks).choose(["A", "B"], {"os": True})
    serving = Serving(views)
    for batch in (clicks, clicks, views):
        serving.choose(["A"])
        serving.learn(batch)

    choice = serving.choose(["A", "B"], {"os": True})

    assert get_candidate_values(choice, "score") == approx(get_candidate_values(expected, "score"))
    assert list_counts(serving) == [("A", 600, 150), ("B", 600, 0)]


def test_anonymous_rows_whose_features_differ_only_in_formatting_are_separate_displays():
    json_objects = ['{"os": "ios", "age": 4}', '{"age":4.0,"os":"ios"}']
    serving = Serving([make_display("a", False, features=features) for features in json_objects])
    assert list_counts(serving) == [("a", 2, 0)]


def test_equal_anonymous_rows_are_separate_within_a_call_and_duplicates_across_calls():
    displays = [make_display("a", index < 50, ts=START_MS + 1000 * (index % 10)) for index in range(1000)]
    serving = Serving(displays)
    serving.learn(displays)
    assert list_counts(serving) == [("a", 1000, 50)]


def test_equal_rows_of_one_user_are_one_display():
    assert list_counts(Serving([make_display("a", False, user_id="u")] * 3)) == [("a", 1, 0)]


def test_displays_expire_when_newer_ones_are_learned():
    serving = Serving(make_golden_displays(), settings=ServingSettings(window_days=2))
    serving.learn([make_display("B", 0, ts=START_MS + DAY_MS)])
    assert list_counts(serving) == [("A", 4, 2), ("B", 3, 1)]
    serving.learn([make_display("C", 0, ts=START_MS + 2 * DAY_MS)])
    assert list_counts(serving) == [("B", 1, 0), ("C", 1, 0)]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"clicked": 2}, "row 0: clicked: expected true, false, 1 or 0, got 2"),
        ({"propensity": 0}, "row 0: propensity: expected a number above 0"),
        ({"propensity": 1.5}, "row 0: propensity: expected a number from 0 to 1"),
        ({"item_features": [1]}, "row 0: item_features: expected a mapping"),
    ],
)
def test_an_invalid_display_is_reported_by_row_and_field(fields, message):
    with pytest.raises(BadRecordError, match=message):
        Serving().learn([make_display("A", 1) | fields])


@pytest.mark.parametrize(
    ("candidates", "features", "message"),
    [
        ([], None, "^candidates: expected from 1 to 1000 ids, got 0"),
        ("AB", None, "^candidates: expected from 1 to 1000 ids, got text"),
        ([7, " 7"], None, "^candidates: expected each once, got '7' again"),
        (["A", ""], None, "^candidates: expected an id"),
        (["A"], [0.5, 0.5], "^features: expected a mapping"),
    ],
)
def test_an_invalid_argument_of_a_choice_is_reported_by_name(candidates, features, message):
    with pytest.raises(BadRecordError, match=message):
        Serving().choose(candidates, features)
