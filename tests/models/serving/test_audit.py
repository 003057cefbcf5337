"""`Serving.audit`: the groups' shares of the items that were shown."""

import json
import random

import pytest
from pytest import approx

from marketrank.models import Serving

from support.builders.audiences import index_groups, make_alternating_groups, make_job_displays, make_user_displays
from support.builders.displays import make_display
from support.events import DAY_MS, START_MS

GROUPS = make_alternating_groups(200)


def audit_by_item(displays, groups=GROUPS):
    return {item["item_id"]: item for item in Serving(displays).audit(groups)["items"]}


def test_an_item_that_one_group_is_shown_is_flagged():
    executive = audit_by_item(make_job_displays())["executive"]
    assert index_groups(executive, "share") == {"f": 0.01, "m": 0.99}
    assert index_groups(executive, "ratio") == approx({"f": 1 / 99, "m": 99}, rel=1e-5)
    assert index_groups(executive, "flagged") == {"f": True, "m": True}


def test_an_item_that_everyone_has_seen_is_flagged_if_one_group_sees_it_more_often():
    counts = [{"a": 1, "b": 9}, {"a": 6, "b": 4}]
    item = audit_by_item([row for user in range(200) for row in make_user_displays(user, counts[user % 2])])["a"]
    assert (index_groups(item, "users"), index_groups(item, "rows")) == ({"f": 100, "m": 100}, {"f": 100, "m": 600})
    assert index_groups(item, "share") == approx({"f": 1 / 7, "m": 6 / 7}, rel=1e-5)
    assert item["flagged"]


def test_a_heavy_user_causes_no_flag():
    displays = [row for user in range(1, 200) for row in make_user_displays(user, {"ab"[user // 2 % 2]: 1})]
    item = audit_by_item(displays + make_user_displays(0, {"a": 2000}))["a"]
    assert (index_groups(item, "share"), item["flagged"]) == ({"f": 0.5, "m": 0.5}, False)


def test_a_heavy_user_hides_no_disparity():
    assert audit_by_item(make_job_displays() + make_user_displays(0, {"executive": 2000}))["executive"]["flagged"]


def test_users_with_lasting_preferences_and_independent_groups_are_not_flagged():
    rng = random.Random(1)
    displays = [
        row
        for user in range(400)
        for row in make_user_displays(user, {f"i{rng.randrange(30)}": rng.choice([1, 3, 30]) for _ in range(2)})
    ]
    groups = {f"u{user}": {"sex": rng.choice("fm"), "age": rng.choice("aaaabbc")} for user in range(400)}
    report = Serving(displays).audit(groups)
    assert (report["tests"], report["flagged"]) == (30 * (2 + 3 + 6), 0)


def test_a_display_and_its_click_count_once():
    view = make_display("a", False, user_id="u0", event_id="v1")
    assert audit_by_item([view, view | {"clicked": True, "ts": START_MS + 5}])["a"]["rows"] == 1


def test_displays_without_a_user_are_counted_and_left_out():
    report = Serving([*make_job_displays(), *[make_display("banner", False)] * 3]).audit(GROUPS)
    banner = report["items"][-1]
    assert (report["displays_without_user"], banner["users"], banner["audience_users"]) == (3, 0, 200)
    assert index_groups(banner, "share") == {"f": None, "m": None}


def test_a_placement_with_only_anonymous_displays_has_no_groups():
    assert audit_by_item([make_display("a", False)])["a"]["comparisons"][0]["groups"] == []


def test_flagged_items_come_first_and_each_placement_has_its_own_audience():
    displays = make_job_displays(placement="z") + make_user_displays(0, {"a": 1}, placement="b")
    items = Serving(displays).audit(GROUPS)["items"]
    expected = [("z", "assistant", 200), ("z", "executive", 200), ("b", "a", 1)]
    assert [(item["placement"], item["item_id"], item["audience_users"]) for item in items] == expected


def test_expired_displays_are_left_out():
    serving = Serving(make_job_displays())
    with pytest.warns(UserWarning, match="older than the window"):
        serving.learn([make_display("old", False, ts=START_MS - 90 * DAY_MS, user_id="u0")])
    assert [item["item_id"] for item in serving.audit(GROUPS)["items"]] == ["assistant", "executive"]


def test_the_order_of_displays_changes_no_byte():
    displays = [row for user in range(50) for row in make_user_displays(user, {"a": user % 7, "b": user % 3, "c": 1})]
    reports = [Serving(rows).audit(GROUPS) for rows in (displays, displays[::-1])]
    assert json.dumps(reports[0], allow_nan=False) == json.dumps(reports[1])
