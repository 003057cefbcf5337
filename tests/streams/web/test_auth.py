"""Tokens and origin checks."""

import base64
import json

import pytest

from oracles.golden import make_application
from support.events import START_MS
from support.web.in_process_server import open_in_process_server

UNAUTHENTICATED_PATHS = ["/healthz", "/readyz", "/metrics"]
LOOKUP_PATH = "/v1/worker-scores?market=m&worker_id=a"
AUTHENTICATED_PATHS = ["/", "/openapi.json", "/v1/status", LOOKUP_PATH, "/healthz/", "/absent"]
POST_PATH = "/v1/events/applications"
EVENT = make_application(START_MS, "a", "hire", market="m")


def open_labor_server(state_directory, *assignments):
    return open_in_process_server(state_directory, "domains=labor", *assignments)


@pytest.fixture(scope="module")
def tokenless_server(tmp_path_factory):
    with open_labor_server(tmp_path_factory.mktemp("state")) as server:
        yield server


@pytest.fixture(scope="module")
def public_server(tmp_path_factory):
    """A server that is configured to listen on all interfaces, with one token for reading and writing."""
    with open_labor_server(tmp_path_factory.mktemp("state"), "web.host=0.0.0.0", "web.token=sesame") as server:
        yield server


@pytest.fixture(scope="module")
def split_token_server(tmp_path_factory):
    with open_labor_server(tmp_path_factory.mktemp("state"), "web.read_token=read", "web.write_token=write") as server:
        yield server


def request_status(server, method, path, **headers):
    return server.http.request(method, path, content=json.dumps(EVENT), headers=headers).status_code


def encode_basic_credentials(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


@pytest.mark.parametrize("path", UNAUTHENTICATED_PATHS)
def test_probes_and_metrics_need_no_token(public_server, path):
    assert request_status(public_server, "GET", path) == 200


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer sesam", "Basic sesame", "sesame", "Bearer sésame"])
def test_other_routes_reject_invalid_credentials(public_server, authorization):
    for path in AUTHENTICATED_PATHS:
        assert request_status(public_server, "GET", path, authorization=authorization.encode()) == 401, path


def test_a_post_is_stored_only_with_the_token(public_server):
    assert request_status(public_server, "POST", POST_PATH) == 401
    assert request_status(public_server, "GET", LOOKUP_PATH, authorization="Bearer sesame") == 404
    assert request_status(public_server, "POST", POST_PATH, authorization="Bearer sesame") == 200
    assert request_status(public_server, "GET", LOOKUP_PATH, authorization="Bearer sesame") == 200


def test_a_public_server_without_a_token_serves_only_unauthenticated_routes(tmp_path):
    with open_labor_server(tmp_path, "web.host=0.0.0.0") as server:
        assert request_status(server, "GET", "/healthz") == 200
        assert request_status(server, "GET", "/v1/status", authorization="Bearer ") == 401


def test_a_configured_token_is_required_on_loopback(tmp_path):
    with open_labor_server(tmp_path, "web.token=sesame") as server:
        assert request_status(server, "GET", "/v1/status") == 401
        assert request_status(server, "GET", "/v1/status", authorization="bearer sesame") == 200


@pytest.mark.parametrize(
    ("token", "read_status", "write_status"), [("read", 200, 403), ("write", 403, 200), ("unknown", 401, 401)]
)
def test_read_and_write_tokens_grant_only_their_own_permission(split_token_server, token, read_status, write_status):
    assert request_status(split_token_server, "GET", "/v1/scopes", authorization=f"Bearer {token}") == read_status
    assert request_status(split_token_server, "POST", POST_PATH, authorization=f"Bearer {token}") == write_status


@pytest.mark.parametrize(("password", "expected_status"), [("read", 200), ("write", 403), ("unknown", 401)])
def test_the_dashboard_accepts_the_read_token_as_a_basic_password(split_token_server, password, expected_status):
    authorization = encode_basic_credentials(password)
    assert request_status(split_token_server, "GET", "/", authorization=authorization) == expected_status


def test_the_dashboard_sends_a_basic_challenge(split_token_server):
    assert split_token_server.http.get("/").headers["www-authenticate"].startswith("Basic")


@pytest.mark.parametrize(("method", "path", "password"), [("POST", POST_PATH, "write"), ("GET", "/v1/scopes", "read")])
def test_basic_credentials_are_rejected_from_another_origin(split_token_server, method, path, password):
    headers = {"authorization": encode_basic_credentials(password), "origin": "http://elsewhere.test"}
    assert request_status(split_token_server, method, path, **headers) == 403


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"origin": "http://127.0.0.1"}, 200),
        ({"host": "localhost:80", "origin": "http://localhost:80"}, 200),
        ({"host": "[::1]:80"}, 200),
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "http://127.0.0.1:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "elsewhere.example", "origin": "http://elsewhere.example"}, 403),
        ({"host": "["}, 403),
    ],
)
def test_without_a_token_only_same_origin_loopback_requests_are_allowed(tokenless_server, headers, expected_status):
    assert request_status(tokenless_server, "GET", "/v1/status", **headers) == expected_status
