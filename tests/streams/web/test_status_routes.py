"""The probes, `/v1/status`, `/v1/scopes` and `/v1/dead-letters`."""

import json
import re

import pytest

from oracles.golden import make_ad_event, make_application, make_golden_applications
from support.events import START_MS
from support.web.http_queries import get_json
from support.web.in_process_server import open_in_process_server


@pytest.fixture
def server(tmp_path):
    with open_in_process_server(tmp_path) as server:
        yield server


@pytest.fixture(scope="module")
def restoring_server(tmp_path_factory):
    with open_in_process_server(tmp_path_factory.mktemp("state"), is_restored=False) as server:
        yield server


def test_a_restoring_process_is_healthy_but_not_ready(restoring_server):
    assert restoring_server.http.get("/healthz").status_code == 200
    assert restoring_server.http.get("/readyz").status_code == 503
    assert get_json(restoring_server, "status")["settled"] is False


def test_a_restoring_process_returns_503_for_queries_and_posts(restoring_server):
    assert restoring_server.http.get("/v1/worker-scores?market=m&worker_id=a").status_code == 503
    assert restoring_server.post_events("applications", [make_application(START_MS, "w", "hire")]).status_code == 503


def test_scopes_are_listed_by_domain_and_name_with_their_event_counts(server):
    golden_applications = [event | {"market": "golden"} for event in make_golden_applications()]
    server.post_events("applications", [make_application(1, "w", "hire", market="é &?#%41"), *golden_applications])
    server.post_events("ad-events", [make_ad_event(START_MS, "click", "A", category="travel")])
    server.settle_outputs()

    summaries = get_json(server, "scopes")["scopes"]

    assert [(summary["domain"], summary["scope"], summary["events"]) for summary in summaries] == [
        ("ads", "travel", 1),
        ("labor", "golden", len(golden_applications)),
        ("labor", "é &?#%41", 1),
    ]


def test_dead_letters_are_listed_newest_first_up_to_the_limit(server):
    invalid_event = make_application(1, "w", "<b>fire")
    server.http.post("/v1/events/applications", json=[{}, invalid_event, 7])

    response = get_json(server, "dead-letters", limit=2)

    assert [json.loads(dead_letter["text"]) for dead_letter in response["letters"]] == [7, invalid_event]
    assert sum(response["causes"].values()) == 2


def test_an_erased_persons_dead_letters_are_counted_and_others_fill_the_page(server):
    server.post_events(
        "applications", [make_application(1, worker_id, f"by {worker_id}") for worker_id in ("bo", "ann")]
    )
    server.post_events("erasures", [{"ts": START_MS, "subject": "worker", "id": "ann"}])

    response = get_json(server, "dead-letters", limit=1)

    assert [json.loads(dead_letter["text"])["worker_id"] for dead_letter in response["letters"]] == ["bo"]
    assert (list(response["causes"].values()), response["erased"]) == ([1], 1)


def test_no_dead_letter_is_shown_until_the_erasures_are_restored(restoring_server):
    assert restoring_server.http.get("/v1/dead-letters").status_code == 503


def test_an_erasures_scope_is_reported_until_it_has_an_event(server):
    def read_reports():
        [metric_line] = re.findall(r"(?m)^marketrank_unmatched_erasure_scopes .*", server.http.get("/metrics").text)
        return get_json(server, "status")["unmatched_erasure_scopes"], float(metric_line.split()[1])

    server.post_events("erasures", [{"ts": START_MS, "subject": "worker", "id": "ann", "market": "eu"}])
    assert read_reports() == (["market/eu"], 1)
    server.post_events("applications", [make_application(START_MS, "bo", "hire", market="eu")])
    assert read_reports() == ([], 0)


def test_a_rejected_erasure_of_an_erased_person_is_listed_without_the_id(server):
    erasure = {"ts": START_MS, "subject": "worker", "id": "ann7", "market": "eu"}
    server.post_events("erasures", [erasure, erasure | {"market": "us", "subject": "ann7"}])

    response = get_json(server, "dead-letters")

    [dead_letter] = response["letters"]
    assert (dead_letter["source"], response["erased"]) == (["erasures", 2], 0)
    assert dead_letter["reason"].startswith("subject: ")
    assert "ann7" not in json.dumps(response)
