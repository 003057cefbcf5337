"""The OpenAPI document, and the conformance of the responses to it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from oracles.golden import make_golden_applications
from support.embedded import score_batches
from support.server_process import ServerProcess
from support.web.http_queries import get_json, simulate_event_dicts

SCHEMATHESIS_CONFIG = """
[dictionaries]
markets = { values = ["m", "golden"] }
categories = { values = ["travel"] }
workers = { values = ["A"] }

[parameters]
"query.market" = { dictionary = "markets", probability = 0.5 }
"body.market" = { dictionary = "markets", probability = 0.5 }
"query.category" = { dictionary = "categories", probability = 0.5 }
"body.category" = { dictionary = "categories", probability = 0.5 }
"query.worker_id" = { dictionary = "workers", probability = 0.5 }
"""
"""Half of the generated scope names exist, so that requests get past the 404 for an unknown scope."""
SCHEMATHESIS_CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    events = simulate_event_dicts("labor", 1000, market="m") | simulate_event_dicts("ads", 30_000)
    events["applications"] += [event | {"market": "golden"} for event in make_golden_applications()]
    events["ad-events"] = [event for event in events["ad-events"] if event["category"] == "travel"]
    state_directory = tmp_path_factory.mktemp("serve") / "state"
    score_batches(state_directory, events.items())
    with ServerProcess("serve", state_directory, settings=["refresh_seconds=0.1"]) as server:
        assert get_json(server.wait_until_ready(), "segments", category="travel")["segments"]
        yield server


def test_the_document_has_the_probes_and_the_generic_routes(server):
    paths = server.fetch_json("/openapi.json")["paths"]
    assert {"/healthz", "/readyz", "/metrics", "/v1/status", "/v1/events/{topic}"} <= paths.keys()


def test_the_parameters_of_a_lookup_are_the_key_fields_of_its_output(server):
    parameters = server.fetch_json("/openapi.json")["paths"]["/v1/worker-scores"]["get"]["parameters"]
    assert [parameter["name"] for parameter in parameters] == ["market", "worker_id"]


def test_generated_requests_cause_no_server_error_and_no_undocumented_response(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(SCHEMATHESIS_CONFIG)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.http.base_url}/openapi.json"]
    command += ["--checks", ",".join(SCHEMATHESIS_CHECKS), "--phases", "coverage,fuzzing"]
    command += ["--seed", "1", "--max-examples", "15"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "*"})
    assert result.returncode == 0, result.stdout
    assert "Traceback" not in server.log_text
