"""Cases of the ratings domain in the engine that the contract suite does not cover."""

import random

import pytest

from marketrank.streams.config.settings import SettingsError

from support.builders.ratings import LATER_OFFSET_MS, make_colliding_ratings, make_rating
from support.embedded import build_settings, run_embedded_runtime, score_batches
from support.events import EVENT_KINDS, START_MS, decode_events, parse_records

OUTPUT_NAME = "item-recommendations"
RATINGS_ONLY = "domains=ratings"
LATER_MS = START_MS + LATER_OFFSET_MS


@pytest.fixture(scope="module")
def events():
    return make_colliding_ratings(4000, 3)


@pytest.fixture(scope="module")
def settled_outputs(events, tmp_path_factory):
    return score_batches(tmp_path_factory.mktemp("state"), [("ratings", events)], RATINGS_ONLY)


def test_most_users_of_a_calibrated_catalog_get_a_full_list(settled_outputs):
    assert sum(len(record["items"]) == 10 for record in parse_records(settled_outputs, OUTPUT_NAME).values()) > 50


def test_a_user_of_a_catalog_without_a_cutoff_gets_an_empty_list(settled_outputs):
    expected = {"catalog": "tiny", "user_id": "u001", "items": [], "ratings": 1}
    assert parse_records(settled_outputs, OUTPUT_NAME)["tiny", "u001"] == expected


def test_the_literal_fit_does_not_depend_on_order_duplicates_refreshes_or_restarts(events, tmp_path):
    settings = (RATINGS_ONLY, "ratings.literal=true", "ratings.factors=3", "ratings.target=0.5")
    rng = random.Random(0)
    shuffled_events = rng.sample(events * 2, 2 * len(events))

    def run_with_refreshes(run_events):
        async def post_batches(runtime):
            for start in range(0, len(run_events), 700):
                frame = decode_events("ratings", run_events[start : start + 700])
                await runtime.post_events(EVENT_KINDS["ratings"], frame)
                if rng.random() < 0.5:
                    for runner in runtime.runners.values():
                        await runner.run_refresh()

        return run_embedded_runtime(tmp_path / "shuffled", post_batches, "shards=2", *settings)

    run_with_refreshes(shuffled_events[:3000])
    outputs = run_with_refreshes(shuffled_events[3000:])

    assert any(record["items"] for record in parse_records(outputs, OUTPUT_NAME).values())
    assert outputs == score_batches(tmp_path / "ordered", [("ratings", events)], *settings)


@pytest.mark.parametrize("topics", [("ratings", "erasures"), ("erasures", "ratings")], ids="-".join)
def test_an_erasure_removes_only_the_ratings_of_its_user_up_to_its_time(events, settled_outputs, tmp_path, topics):
    erased_until_ms = {"u001": LATER_MS, "u002": START_MS + 600}
    erasures = [{"ts": ts, "subject": "user", "id": user_id} for user_id, ts in erased_until_ms.items()]
    erasures.append({"ts": LATER_MS, "subject": "worker", "id": "u003"})
    remaining_events = [event for event in events if event["ts"] > erased_until_ms.get(event["user_id"], 0)]

    for topic in topics:
        outputs = score_batches(tmp_path / "erased", [(topic, {"ratings": events, "erasures": erasures}[topic])])

    assert outputs == score_batches(tmp_path / "remaining", [("ratings", remaining_events)])
    assert outputs != settled_outputs
    user_ids = {user_id for _, user_id in parse_records(outputs, OUTPUT_NAME)}
    assert user_ids & {"u001", "u002", "u003"} == {"u002", "u003"}


def test_stored_ratings_outside_a_narrowed_scale_are_not_learned_but_still_count_as_seen(tmp_path):
    valid_events = [
        make_rating(user, item, 5 - item, user) for user in range(300) for item in range(4) if item != user % 4
    ]
    off_scale_events = [make_rating(0, 0, 90), make_rating(1, "other", 90)]
    score_batches(tmp_path / "narrowed", [("ratings", valid_events + off_scale_events)])
    valid_outputs = score_batches(tmp_path / "valid", [("ratings", valid_events)], "ratings.scale=1,5")
    expected = {key: record["items"] for key, record in parse_records(valid_outputs, OUTPUT_NAME).items()}
    assert expected["default", "0"] == [{"item_id": "0", "rating": 5}]

    outputs = score_batches(tmp_path / "narrowed", [], "ratings.scale=1,5")

    actual = {key: record["items"] for key, record in parse_records(outputs, OUTPUT_NAME).items()}
    assert actual == expected | {("default", "0"): []}


@pytest.mark.parametrize(
    ("assignments", "invalid_name"),
    [(["scale=5"], "scale"), (["scale=1,5", "never_again=3"], "never_again"), (["target=1"], "target")],
)
def test_an_invalid_setting_is_reported_by_name(assignments, invalid_name):
    with pytest.raises(SettingsError, match=invalid_name):
        build_settings(*(f"ratings.{assignment}" for assignment in assignments))
