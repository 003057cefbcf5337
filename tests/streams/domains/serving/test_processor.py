"""Cases of the serving domain in the engine that the contract suite does not cover."""

import json
import random

import pytest

from support.builders.displays import make_display, make_golden_displays
from support.domain_cases.serving import ASSIGNMENTS, PLACEMENTS, generate_displays
from support.embedded import score_batches
from support.events import DAY_MS, START_MS, parse_records
from support.schedules import score_on_random_schedule

SETTINGS = ("domains=serving", *ASSIGNMENTS)


def score_in_any_order(directory, displays):
    """Return the outputs of `displays` in one batch, and on a random schedule of refreshes and restarts."""
    shuffled_outputs = score_on_random_schedule(
        directory / "shuffled", random.Random(0), {"displays": displays}, *SETTINGS
    )
    return score_batches(directory / "ordered", [("displays", displays)], *SETTINGS), shuffled_outputs


@pytest.mark.parametrize("seed", range(2))
def test_fitted_logits_do_not_depend_on_the_order_of_partly_anonymous_displays(tmp_path, seed):
    expected, actual = score_in_any_order(tmp_path, generate_displays(random.Random(seed), 4500))
    has_terms = {name: bool(model["terms"]) for (name, _), model in parse_records(expected, "click-models").items()}
    assert has_terms == dict.fromkeys(PLACEMENTS, True)
    assert actual == expected


@pytest.mark.parametrize("seed", range(2))
def test_the_scores_of_a_few_displays_do_not_depend_on_their_order(tmp_path, seed):
    expected, actual = score_in_any_order(tmp_path, generate_displays(random.Random(seed), 8))
    assert expected["item-scores"]
    assert actual == expected


def test_expired_and_partly_erased_displays_give_the_outputs_of_the_remaining_displays(tmp_path):
    displays = generate_displays(random.Random(0), 2000)
    erasure = {"ts": START_MS + 7 * DAY_MS, "subject": "user", "id": "u1"}
    unexpired = [display for display in displays if display["ts"] >= START_MS + 3 * DAY_MS]
    erased = [display for display in displays if display["user_id"] == "u1" and display["ts"] <= erasure["ts"]]
    erased_keys = {(row["placement"], row["event_id"], row["item_id"]) for row in erased if row["event_id"] is not None}
    erased += [
        row
        for row in displays
        if row["user_id"] in ("u1", None) and (row["placement"], row["event_id"], row["item_id"]) in erased_keys
    ]
    remaining = [display for display in unexpired if display not in erased]
    outputs_before_erasure = score_batches(tmp_path / "all", [("displays", displays)], *SETTINGS)

    outputs = score_batches(tmp_path / "all", [("erasures", [erasure])], *SETTINGS)

    assert outputs != outputs_before_erasure
    assert outputs == score_batches(tmp_path / "remaining", [("displays", remaining)], *SETTINGS)


def test_a_placement_whose_users_are_all_erased_has_no_records(tmp_path):
    displays = [display | {"user_id": "u"} for display in make_golden_displays()]
    assert score_batches(tmp_path, [("displays", displays)])["click-models"]
    outputs = score_batches(tmp_path, [("erasures", [{"ts": START_MS, "subject": "user", "id": "u"}])])
    assert outputs["item-scores"] == []
    assert outputs["click-models"] == []


def test_a_hundred_thousand_items_and_as_many_records_of_one_display_are_scored(tmp_path):
    displays = [make_display(index, index % 9 == 0, ts=START_MS + index, user_id="u") for index in range(100_000)]
    displays += [display | {"placement": "single", "event_id": "e", "item_id": 0} for display in displays]
    lines = score_batches(tmp_path, [("displays", displays)], "domains=serving", "shards=1")["item-scores"]
    assert len(lines) == 100_001
    assert json.loads(lines[-1]) == {"placement": "single", "item_id": "0", "ctr": 0.833333, "displays": 1, "clicks": 1}
