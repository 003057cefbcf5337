"""Two advertisers with one line item id: their records, keys and look-ups."""

import csv
import json

import pyarrow.parquet as pq
import pytest

from marketrank.models import Ads
from marketrank.streams.domains.ads.events import AD_EVENTS
from marketrank.streams.domains.ads.outputs import LINE_ITEM_SCORES

from oracles.golden import make_ad_event
from support.builders.ad_campaigns import ADS_ONLY, score_ad_events
from support.commands import run_command
from support.embedded import run_embedded_runtime, score_batches
from support.events import DAY_MS, START_MS, decode_events, parse_records, write_json_lines
from support.server_process import ServerProcess

ACME = make_ad_event(START_MS + 2 * DAY_MS, "click", "spring", "ann", advertiser_id="acme", cost=2)
ZETA = make_ad_event(START_MS, "click", "spring", "bob", advertiser_id="zeta", cost=700, event_id="z")
SOLO = make_ad_event(START_MS + 2 * DAY_MS, "click", "solo", "ann", advertiser_id="acme", cost=1)
VOID = make_ad_event(START_MS + DAY_MS, "void", None, "bob", event_id="z")
# Costs by published key.
COLLIDING = {("c", "solo"): 1, ("c", "spring", "acme"): 2, ("c", "spring", "zeta"): 700}
DISTINCT = {("c", "solo"): 1, ("c", "spring"): 2}


def read_costs(runtime):
    records = (
        record for shard in runtime.runners for record in runtime.store.scan_records(shard, LINE_ITEM_SCORES.name)
    )
    return {tuple(json.loads(key)): json.loads(value)["cost"] for key, value in records}


def restart_and_read_costs(state_directory):
    """Return the costs that the previous run left."""
    costs = {}

    async def store_costs(runtime):
        costs.update(read_costs(runtime))

    run_embedded_runtime(state_directory, store_costs, *ADS_ONLY)
    return costs


def test_the_incremental_update_changes_the_keys_when_a_collision_begins_and_ends(tmp_path):
    async def post_events(runtime):
        for events, expected in (([ACME, SOLO], DISTINCT), ([ZETA], COLLIDING), ([VOID], DISTINCT)):
            await runtime.post_events(AD_EVENTS, decode_events("ad-events", events))
            assert read_costs(runtime) == expected

    run_embedded_runtime(tmp_path, post_events, *ADS_ONLY)


@pytest.mark.parametrize(
    ("topic", "event"),
    [
        ("ad-events", VOID),
        ("ad-events", ACME | {"ts": START_MS + 30 * DAY_MS, "cost": 0}),
        ("erasures", {"ts": START_MS + DAY_MS, "subject": "user", "id": "bob"}),
    ],
    ids=["void", "expiry", "erasure"],
)
def test_the_plain_key_returns_when_the_collision_ends(tmp_path, topic, event):
    free_clicks = [ACME | {"ts": START_MS + day * DAY_MS, "cost": 0} for day in range(3, 30)]
    score_ad_events(tmp_path, [ZETA, ACME, SOLO, *free_clicks])
    assert restart_and_read_costs(tmp_path) == COLLIDING
    score_batches(tmp_path, [(topic, [event])], *ADS_ONLY)
    assert restart_and_read_costs(tmp_path) == DISTINCT


def test_each_advertiser_has_its_own_conversions_users_and_segments(tmp_path):
    events = [ACME, ZETA, make_ad_event(START_MS + 1, "conversion", None, "bob", advertiser_id="zeta", value=9)]
    outputs = score_ad_events(tmp_path, events)
    assert [record["value"] for record in parse_records(outputs, "line-item-scores").values()] == [0, 9]
    assert [record["users"] for record in parse_records(outputs, "advertiser-scores").values()] == [1, 1]
    assert {("c", "acme", "spring"), ("c", "zeta", "spring")} <= parse_records(outputs, "segments").keys()


def test_the_library_lists_both_line_items_in_order_of_advertiser():
    records = Ads([ZETA, ACME, SOLO]).line_items()
    assert [(record["advertiser_id"], record["cost"]) for record in records] == [
        ("acme", 1),
        ("acme", 2),
        ("zeta", 700),
    ]


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_tables_have_a_row_for_each_advertiser(tmp_path, file_format):
    path = write_json_lines(tmp_path / "in.jsonl", [ZETA, ACME])
    result = run_command(
        "replay", path, "--state", tmp_path / "state", "--out", tmp_path / "out", "--format", file_format
    )
    assert result.returncode == 0, result.stderr
    table_path = tmp_path / "out" / f"line-item-scores.{file_format}"
    if file_format == "csv":
        rows = csv.DictReader(table_path.read_text().splitlines())
    else:
        rows = pq.read_table(table_path).to_pylist()
    assert [(row["advertiser_id"], float(row["cost"])) for row in rows] == [("acme", 2), ("zeta", 700)]


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    with ServerProcess("serve", tmp_path_factory.mktemp("serve") / "state", settings=ADS_ONLY) as server:
        server.wait_until_ready()
        assert server.post_events("ad-events", [ZETA, ACME, SOLO]).json()["refused"] == 0
        yield server


def fetch_record(server, path="", **query):
    return server.http.get(f"/v1/line-item-scores{path}", params={"category": "c", **query})


def fetch_records(server, **body):
    return server.http.post("/v1/line-item-scores/many", json={"category": "c", **body})


@pytest.mark.parametrize(
    ("query", "expected_cost"),
    [
        ({"line_item_id": "solo"}, 1),
        ({"line_item_id": "solo", "advertiser_id": "acme"}, 1),
        ({"line_item_id": "spring", "advertiser_id": "acme"}, 2),
        ({"line_item_id": "spring", "advertiser_id": "zeta"}, 700),
    ],
)
def test_a_look_up_finds_the_advertisers_record(running_server, query, expected_cost):
    assert fetch_record(running_server, **query).json()["cost"] == expected_cost


@pytest.mark.parametrize(
    "query",
    [
        {"line_item_id": "solo", "advertiser_id": "zeta"},
        {"line_item_id": "spring", "advertiser_id": "other"},
        {"line_item_id": "spr"},
    ],
)
def test_a_look_up_never_returns_another_record(running_server, query):
    assert fetch_record(running_server, **query).status_code == 404


def test_a_blank_advertiser_is_rejected(running_server):
    assert fetch_record(running_server, line_item_id="solo", advertiser_id="").status_code == 422


def test_an_ambiguous_id_needs_an_advertiser(running_server):
    expected = {"detail": "advertiser_id: required, because several records have the line_item_id 'spring'"}
    for response in (
        fetch_record(running_server, line_item_id="spring"),
        fetch_records(running_server, ids=["solo", "spring"]),
    ):
        assert (response.status_code, response.json()) == (422, expected)


def test_a_batch_has_only_the_advertisers_records(running_server):
    records = fetch_records(running_server, ids=["solo", "spring"], advertiser_id="zeta").json()["records"]
    assert [record and record["cost"] for record in records] == [None, 700]


def test_a_top_list_breaks_ties_by_id_and_then_advertiser(running_server):
    pages = [fetch_record(running_server, "/top", by="clicks", limit=1, offset=offset).json() for offset in range(3)]
    assert [(page["records"][0]["cost"], page["total"]) for page in pages] == [(1, 3), (2, 3), (700, 3)]


def test_a_top_list_can_be_of_one_advertiser(running_server):
    page = fetch_record(running_server, "/top", by="cost", advertiser_id="acme").json()
    assert ([record["cost"] for record in page["records"]], page["ranks"], page["total"]) == ([2, 1], [1, 2], 2)


@pytest.mark.kafka
def test_the_topic_has_tombstones_for_the_keys_that_a_collision_replaces(app):
    steps = (([ACME, SOLO], DISTINCT), ([ZETA], COLLIDING), ([VOID], DISTINCT))
    for index, (events, expected) in enumerate(steps):
        with app.start_worker(state=f"worker{index}") as worker:
            worker.wait_until_ready()
            app.produce_values("ad-events", events)
            worker.wait_until_settled()
        table = app.read_table("line-item-scores")
        assert {tuple(json.loads(key)): json.loads(value)["cost"] for key, value in table.items()} == expected
