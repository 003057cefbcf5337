"""What is particular to bids in the engine: the literal method, emptied keywords, windows and notices."""

import random

import jsonschema
import pytest

from marketrank.models import Bids, BidsSettings
from marketrank.streams.web.json_schemas import build_json_schemas

from support.builders.bids import generate_colliding_bids, make_bid, simulate_keyword
from support.commands import run_command
from support.embedded import score_batches
from support.events import DAY_MS, REGISTRY, parse_records, write_json_lines
from support.schedules import score_on_random_schedule

ONLY_BIDS = "domains=bids"


@pytest.fixture(scope="module")
def events():
    equilibrium_bids, _ = simulate_keyword(1)
    return [*equilibrium_bids, *generate_colliding_bids(random.Random(0))]


def score_bids(state_directory, events, *assignments, erasures=()):
    return score_batches(state_directory, [("bids", events), ("erasures", erasures)], ONLY_BIDS, *assignments)


def test_the_literal_method_publishes_the_records_of_the_library_in_any_order_of_events(tmp_path, events):
    outputs = score_on_random_schedule(tmp_path, random.Random(1), {"bids": events}, ONLY_BIDS, "bids.literal=true")

    bids = Bids(events, settings=BidsSettings(literal=True))
    assert bids.fit("k")["valued"] == 7
    expected_values = {(record["keyword"], record["bidder_id"]): record for record in bids.values()}
    assert parse_records(outputs, "bidder-values") == expected_values
    assert parse_records(outputs, "bid-tiers") == {(keyword,): bids.tiers(keyword) for keyword in bids.keywords}


@pytest.mark.parametrize("literal", ["false", "true"])
def test_the_records_conform_to_their_json_schemas(tmp_path, events, literal):
    outputs = score_bids(tmp_path, events, f"bids.literal={literal}")
    schemas = build_json_schemas(REGISTRY)["outputs"]
    for name in ("bidder-values", "bid-tiers"):
        validator = jsonschema.Draft202012Validator(schemas[name])
        records = parse_records(outputs, name).values()
        assert records
        assert [error for record in records for error in validator.iter_errors(record)] == []


def test_an_erasure_covers_one_bidder_up_to_its_time_and_deletes_the_tiers_of_an_emptied_keyword(tmp_path):
    erased_events = [make_bid(0, "a", 1, keyword="exclusive"), make_bid(1, "a", 9, keyword="shared")]
    remaining_events = [make_bid(0, "b", 2, keyword="shared"), make_bid(2, "a", 3, keyword="shared")]
    assert len(score_bids(tmp_path / "erased", erased_events + remaining_events)["bid-tiers"]) == 2
    erasures = [
        {"ts": erased_events[-1]["ts"], "subject": "bidder", "id": "a"},
        {"ts": erased_events[-1]["ts"], "subject": "user", "id": "b"},  # A user is not the bidder with the same id.
    ]

    outputs = score_bids(tmp_path / "erased", [], erasures=erasures)

    assert outputs == score_bids(tmp_path / "expected", remaining_events)
    assert list(parse_records(outputs, "bid-tiers")) == [("shared",)]


def test_bids_expire_by_whole_days_under_the_window_of_their_keyword(tmp_path):
    windows = ("bids.window_days=2", "bids.keywords.long.window_days=3")
    events = [make_bid(0, f"day {day}", 1, day * DAY_MS, keyword) for day in range(3) for keyword in ("k", "long")]
    assert len(score_bids(tmp_path, events[:4], *windows)["bidder-values"]) == 4

    outputs = score_bids(tmp_path, events[4:], *windows)

    expected_keys = [("k", "day 1"), ("k", "day 2"), ("long", "day 0"), ("long", "day 1"), ("long", "day 2")]
    assert sorted(parse_records(outputs, "bidder-values")) == expected_keys


class TestReplay:
    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, tmp_path_factory):
        """Replay one auction of 40 bidders, 5 duplicates and a bid of 0."""
        directory = tmp_path_factory.mktemp("replay")
        auction = [make_bid(0, bidder, 1 + bidder) for bidder in range(40)]
        path = write_json_lines(directory / "bids.jsonl", [*auction, *auction[:5], make_bid(0, "a", 0)])
        result = run_command("replay", path, "--state", directory / "state", "--out", directory / "out")
        return result.returncode, " ".join((result.stdout + result.stderr).split())

    def test_rejects_a_bid_of_zero(self, result):
        exit_code, text = result
        assert exit_code == 3
        assert "bid: expected at least 0.000001" in text

    def test_counts_duplicates(self, result):
        _, text = result
        assert " 5 repeated" in text

    def test_counts_the_bids_below_position_32(self, result):
        _, text = result
        assert "but not for values: 7" in text
