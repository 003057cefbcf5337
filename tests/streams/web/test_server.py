"""`serve` as a process: startup errors, signals, durability, connection handling, logging and metrics."""

import json
import socket

import pytest

from marketrank.streams.web.auth import MAX_BODY_BYTES

from oracles.golden import make_application
from support.commands import run_command
from support.embedded import TIMERS_DISABLED
from support.events import START_MS
from support.server_process import ServerProcess
from support.waiting import wait_until
from support.web.http_queries import get_json

LABOR_SETTINGS = ["domains=labor", *TIMERS_DISABLED]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerProcess("serve", tmp_path_factory.mktemp("serve") / "state", settings=LABOR_SETTINGS) as server:
        yield server.wait_until_ready()


def make_hire(market):
    return make_application(START_MS, "a", "hire", market=market)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_over_the_size_limit_is_rejected_entirely(server, is_chunked):
    market = f"large-{is_chunked}"
    body = f"{json.dumps(make_hire(market))}\n".encode().ljust(MAX_BODY_BYTES + 1)
    assert server.http.post("/v1/events/applications", content=iter([body]) if is_chunked else body).status_code == 413
    assert server.http.get("/v1/worker-scores", params={"market": market, "worker_id": "a"}).status_code == 404


def test_a_body_at_the_size_limit_is_accepted(server):
    body = f"{json.dumps(make_hire('limit'))}\n".encode().ljust(MAX_BODY_BYTES)
    assert server.http.post("/v1/events/applications", content=body).json()["accepted"] == 1


def test_a_client_disconnect_during_a_post_logs_no_traceback(server):
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(b"POST /v1/events/applications HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 9\r\n\r\n{")
    assert [server.http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert "Traceback" not in server.log_text


def test_the_metrics_report_the_latency_and_the_pending_refresh_of_a_post(server):
    server.post_events("applications", [make_hire("metrics")])
    assert server.read_metric("marketrank_event_to_score_seconds_count") >= 1
    assert server.read_metric('marketrank_model_age_seconds{domain="labor",task="pass"}') > 0


def test_a_port_in_use_is_a_settings_error(server, tmp_path):
    result = run_command("serve", "--state", tmp_path, "--port", server.port, "--set", "domains=labor", timeout=120)
    assert result.returncode == 2
    assert f"cannot listen on 127.0.0.1:{server.port}" in result.stderr


def test_a_missing_certificate_is_a_settings_error(tmp_path):
    options = ["--set", "domains=labor", "--set", f"web.cert_file={tmp_path}/missing.pem"]
    result = run_command("serve", "--state", tmp_path, "--port", 0, *options, timeout=120)
    assert result.returncode == 2
    assert result.stderr.startswith("marketrank: web.cert_file")


def test_an_acknowledged_post_survives_sigkill(tmp_path):
    with ServerProcess("serve", tmp_path / "state", settings=LABOR_SETTINGS) as server:
        assert server.wait_until_ready().post_events("applications", [make_hire("m")]).status_code == 200
        server.kill()
    settings = ["domains=labor", "refresh_seconds=0.1", "retrain_seconds=0.1"]
    with ServerProcess("serve", tmp_path / "state", settings=settings) as server:
        server.wait_until_ready().post_events("applications", [make_application(START_MS, "b", "reject", market="m")])
        server.wait_until_settled()
        assert get_json(server, "worker-scores", market="m", worker_id="a")["rating"] == 17
        assert server.stop() == 0
        assert "Traceback" not in server.log_text


def test_sigterm_during_startup_exits_with_status_0(tmp_path):
    with ServerProcess("serve", tmp_path / "state") as server:
        wait_until((tmp_path / "state" / "rocksdb").exists)
        assert server.stop() == 0


def test_a_public_server_logs_only_its_address_as_json_and_never_the_token(tmp_path):
    settings = [*LABOR_SETTINGS, "web.host=0.0.0.0", "web.token=sesame", "log_format=json"]
    with ServerProcess("serve", tmp_path / "state", settings=settings) as server:
        assert server.wait_until_ready().post_events("applications", [make_hire("m")]).status_code == 401
        server.http.headers["Authorization"] = "Bearer sesame"
        assert server.post_events("applications", [make_hire("m")]).status_code == 200
        assert server.stop() == 0
        assert [json.loads(line)["level"] for line in server.log_text.splitlines()] == ["info"]
        assert "sesame" not in server.log_text


def test_warm_up_events_are_not_counted_in_the_metrics(tmp_path):
    with ServerProcess("serve", tmp_path / "state") as server:
        lines = server.wait_until_ready().http.get("/metrics").text.splitlines()
    samples = [line for line in lines if line.startswith("marketrank_") and "_total" in line]
    samples += [line for line in lines if line.startswith("marketrank_event_to_score_seconds_count")]
    assert {sample.rpartition(" ")[2] for sample in samples} == {"0.0"}
