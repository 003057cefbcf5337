"""No `/v1` route ignores a parameter."""

import pytest

from oracles.golden import make_application
from support.events import START_MS
from support.web.http_queries import get_json
from support.web.in_process_server import open_in_process_server

JSON_HEADERS = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with open_in_process_server(tmp_path_factory.mktemp("state")) as server:
        yield server


def get_error_detail(server, method, path, body=""):
    response = server.http.request(method, f"/v1/{path}", content=body, headers=JSON_HEADERS)
    assert response.status_code == 422, response.text
    return response.json()["detail"]


def list_operations(server):
    """Return the method, the path after `/v1/` and the query parameters of each route in the OpenAPI document."""
    operations = [
        (method, path, [entry["name"] for entry in operation.get("parameters", ()) if entry["in"] == "query"])
        for path, operations in server.http.get("/openapi.json").json()["paths"].items()
        for method, operation in operations.items()
    ]
    return [
        (method, path.removeprefix("/v1/").format(topic="applications"), names)
        for method, path, names in operations
        if path.startswith("/v1/")
    ]


def test_every_route_rejects_an_unknown_parameter(server):
    operations = list_operations(server)
    assert {"get", "post"} == {method for method, _, _ in operations}
    for method, path, _ in operations:
        assert get_error_detail(server, method, f"{path}?zzz=1").startswith("zzz: unknown parameter"), path


def test_every_documented_parameter_is_known(server):
    for method, path, names in list_operations(server):
        response = server.http.request(method, f"/v1/{path}", params=dict.fromkeys(names, "1"))
        assert "unknown parameter" not in response.text, path


@pytest.mark.parametrize(
    ("query", "expected_name"),
    [
        ("ledger?market=m&worker_id=a&forWorker=true", "for_worker"),
        ("ledger?market=m&worker_id=a&FOR-WORKER", "for_worker"),
        ("segments?category=c&advertiserId=x", "advertiser_id"),
        ("segments?category=c&advertiser=", "advertiser_id"),
        ("line-item-scores/top?category=c&advertiser_id[]=x", "advertiser_id"),
        ("worker-scores?market=m&workerId=a", "worker_id"),
    ],
)
def test_the_nearest_parameter_is_suggested(server, query, expected_name):
    assert get_error_detail(server, "GET", query).endswith(f"unknown parameter; did you mean {expected_name}?")


def test_without_a_similar_parameter_all_are_listed(server):
    assert get_error_detail(server, "GET", "skills?_=1") == "_: unknown parameter; expected one of market, limit"


def test_the_nearest_field_of_a_body_is_suggested_even_if_a_required_one_is_missing(server):
    detail = get_error_detail(server, "POST", "match", '{"advertiserId": "x"}')
    assert detail == "advertiserId: unknown field; did you mean advertiser_id?"


@pytest.mark.parametrize(
    ("method", "path", "body", "expected_prefix"),
    [
        ("GET", "ledger?market=m&worker_id=a&for_worker=true&for_worker=false", "", "for_worker: expected once"),
        ("GET", "ledger?market=m&worker_id=a&for_worker=", "", "for_worker: "),
        ("GET", "segments?category=c&advertiser_id=", "", "advertiser_id: "),
        ("GET", "segments?category=c", '{"advertiser_id": "x"}', "advertiser_id: expected in the query string"),
        ("POST", "match?advertiser_id=x", '{"category": "c", "user_id": "u"}', "advertiser_id: unknown parameter"),
        ("POST", "match", '{"advertiser_id": "x", "advertiser_id": null}', "advertiser_id: expected once"),
        ("POST", "match", '{"\\ud800": 1}', "'\\ud800': unknown field"),
    ],
)
def test_a_repeated_blank_or_misplaced_parameter_is_rejected(server, method, path, body, expected_prefix):
    assert get_error_detail(server, method, path, body).startswith(expected_prefix)


def test_a_post_with_an_unknown_parameter_stores_no_event(server):
    event = make_application(START_MS, "w", "hire")
    assert server.http.post("/v1/events/applications?market=eu", json=event).status_code == 422
    assert get_json(server, "scopes")["scopes"] == []


def test_the_probes_and_the_metrics_accept_any_parameter(server):
    assert [server.http.get(f"{path}?a=1").status_code for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
