"""The routes that are generated for every output: lookup, `/many` and `/top`."""

import pytest

from oracles.golden import make_application, make_golden_applications
from support.events import OUTPUTS
from support.web.http_queries import assert_error_response, get_json, post_json, simulate_event_dicts
from support.web.in_process_server import open_in_process_server

SPECIAL_IDS = ["=1+1", "<script>", 'a/b"c', "é &?#%41", "ü/1"]
"""Workers whose ids need escaping in a URL, JSON or HTML. The first is hired, and the others tie for rank 2."""
SPECIAL_MARKET = "é/&?#%41"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    events = simulate_event_dicts("labor", 4000, market="m") | simulate_event_dicts("ads", 10_000)
    events["applications"] += [event | {"market": "golden"} for event in make_golden_applications()]
    events["applications"] += [
        make_application(1, worker_id, "hide" if index else "hire", market=SPECIAL_MARKET)
        for index, worker_id in enumerate(SPECIAL_IDS)
    ]
    with open_in_process_server(tmp_path_factory.mktemp("state"), events_by_topic=events) as server:
        yield server


def get_special_records(server):
    """Return the published records of `SPECIAL_IDS`, in that order."""
    records = server.list_published_records("worker-scores")
    records_by_id = {record["worker_id"]: record for record in records if record["market"] == SPECIAL_MARKET}
    return [records_by_id[worker_id] for worker_id in SPECIAL_IDS]


@pytest.mark.parametrize(
    ("output_name", "scope_name", "by"),
    [
        ("worker-scores", "m", None),
        ("worker-scores", "m", "hires"),
        ("worker-scores", "m", "stars"),
        ("job-scores", "m", "importance"),
        ("employer-scores", "m", "weight"),
        ("skill-weights", "m", "weight"),
        ("user-scores", "travel", "score"),
        ("line-item-scores", "travel", "cost"),
        ("advertiser-scores", "travel", "users"),
    ],
)
def test_top_pages_list_every_record_once_in_order(server, output_name, scope_name, by):
    scope_field, id_field = OUTPUTS[output_name].key_fields
    sort_field = by or "rating"
    expected = [
        record
        for record in server.list_published_records(output_name)
        if record[scope_field] == scope_name and record[sort_field] is not None
    ]
    expected.sort(key=lambda record: (-record[sort_field], record[id_field].encode()))
    assert expected
    page_size = len(expected) // 3 + 1
    params = {scope_field: scope_name, "limit": page_size} | ({"by": by} if by else {})

    pages = [get_json(server, f"{output_name}/top", offset=index * page_size, **params) for index in range(4)]

    assert [record for page in pages for record in page["records"]] == expected
    assert {page["total"] for page in pages} == {len(expected)}
    values = [record[sort_field] for record in expected]
    assert [rank for page in pages for rank in page["ranks"]] == [values.index(value) + 1 for value in values]


def test_lookup_accepts_ids_with_special_characters(server):
    records = [get_json(server, "worker-scores", market=SPECIAL_MARKET, worker_id=name) for name in SPECIAL_IDS]
    assert records == get_special_records(server)


def test_many_returns_records_in_request_order_and_null_for_an_unknown_id(server):
    response = post_json(server, "worker-scores/many", market=SPECIAL_MARKET, ids=[*SPECIAL_IDS, 42])
    assert response["records"] == [*get_special_records(server), None]


def test_search_ignores_ascii_case_and_keeps_the_overall_rank(server):
    page = get_json(server, "worker-scores/top", market=SPECIAL_MARKET, search="<SCRI")
    assert page["records"] == [get_special_records(server)[1]]
    assert (page["ranks"], page["total"]) == ([2], 1)


def test_a_page_has_the_freshness_in_its_body(server):
    freshness = get_json(server, "worker-scores/top", market="golden")["freshness"]
    assert freshness == {"newest_event": "1970-01-01T00:00:04.000Z", "pass_seconds": 0, "retraining_seconds": 0}


def test_a_lookup_has_the_freshness_in_its_headers(server):
    headers = server.http.get("/v1/worker-scores", params={"market": "golden", "worker_id": "A"}).headers
    assert headers["marketrank-newest-event"] == "1970-01-01T00:00:04.000Z"
    assert float(headers["marketrank-pass-seconds"]) == 0


@pytest.mark.parametrize(
    ("path", "status_code", "detail_prefix"),
    [
        ("worker-scores?worker_id=b", 422, "market: required"),
        ("worker-scores?market=m&worker_id=unknown", 404, "worker-scores has no such record"),
        ("worker-scores/top?market=m&by=market", 422, "by: expected one of rating, "),
        ("worker-scores/top?market=m&limit=0", 422, "limit: "),
        ("worker-scores/top?market=unknown", 404, "no event has named"),
    ],
)
def test_an_invalid_query_names_the_field_and_the_cause(server, path, status_code, detail_prefix):
    assert_error_response(server, path, None, status_code, detail_prefix)
