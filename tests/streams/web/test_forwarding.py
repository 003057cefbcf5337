"""Two workers that forward queries to each other over HTTPS."""

import ssl

import httpx
import pytest
import trustme

from oracles.golden import make_golden_applications
from support.waiting import wait_until
from support.web.http_queries import get_json, simulate_event_dicts

pytestmark = pytest.mark.kafka

GOLDEN_MARKETS = ["golden", *"abcde"]
"""Markets with the same events, spread over the shards of both workers."""
MARKETS = ["m", *GOLDEN_MARKETS]


def write_certificates(directory):
    """Write a CA and a certificate for 127.0.0.1, and return the settings that enable HTTPS and a token."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    return [f"web.cert_file={directory}/server.pem", f"web.ca_file={directory}/ca.pem", "web.token=secret"]


def create_https_client(port, ca_path):
    return httpx.Client(
        base_url=f"https://127.0.0.1:{port}",
        verify=ssl.create_default_context(cafile=ca_path),
        headers={"Authorization": "Bearer secret"},
        trust_env=False,
        timeout=60,
    )


def list_queries(ad_event):
    """Return (path, body) pairs that cover each kind of route and every shard. A body of None means GET."""
    return [
        ("dead-letters", None),
        ("scopes", None),
        ("skills?market=m", None),
        ("ledger?market=golden&worker_id=A", None),
        *((f"worker-scores?market={market}&worker_id=A", None) for market in MARKETS),
        *((f"worker-scores/top?market={market}", None) for market in MARKETS),
        *(("rank", {"market": market, "applicants": ["A", "B"]}) for market in MARKETS),
        *(("worker-scores/many", {"market": market, "ids": ["A", "B"]}) for market in MARKETS),
        ("segments?category=travel&advertiser_id=new", None),
        ("audience?category=loans&reach=100", None),
        ("match", {"category": ad_event["category"], "user_id": ad_event["user_id"]}),
    ]


def send_queries(worker, queries):
    responses = [worker.http.request("POST" if body else "GET", f"/v1/{path}", json=body) for path, body in queries]
    return [(response.status_code, response.json()) for response in responses]


def count_shards_by_worker(worker):
    members = get_json(worker, "workers")["workers"]
    return [len(member["status"]["shards"]) if member["status"] else 0 for member in members]


def test_both_workers_return_the_same_responses_and_503_while_an_owner_is_down(app):
    events = simulate_event_dicts("labor", 4000, market="m") | simulate_event_dicts("ads", 30_000)
    events["applications"] += [
        event | {"market": market} for event in make_golden_applications() for market in GOLDEN_MARKETS
    ]
    queries = list_queries(events["ad-events"][0])
    settings = write_certificates(app.directory)
    with app.start_worker(*settings, state="first") as first, app.start_worker(*settings, state="second") as second:
        for worker in (first, second):
            worker.http = create_https_client(worker.port, app.directory / "ca.pem")
            worker.wait_until_ready()
        wait_until(lambda: count_shards_by_worker(first) == [2, 2])
        for topic, topic_events in events.items():
            app.produce_values(topic, topic_events)
        app.produce_values("applications", [b"garbage"])
        for worker in (first, second, first):
            worker.wait_until_settled()

        expected = send_queries(first, queries)
        assert send_queries(second, queries) == expected
        assert [status for status, _ in expected].count(200) == len(queries) - 1  # Market m has no worker A.
        _, dead_letters = expected[0]
        assert dead_letters["letters"][0]["text"] == "garbage"
        scope_counts = [worker.read_metric('marketrank_scopes{domain="labor"}') for worker in (first, second)]
        assert sum(scope_counts) == len(MARKETS)

        second.kill()
        assert [body["detail"] for status, body in send_queries(first, queries) if status == 503]
        wait_until(lambda: send_queries(first, queries) == expected)
        assert first.read_metric('marketrank_restored_total{stage="loading"}') > 0
