"""Queries that must succeed, for a `ServerProcess` or an `InProcessServer`, and simulated events to query."""

import json

from marketrank.streams.inputs.json_encoding import encode_simulated_events

from support.events import DOMAINS


def get_json(server, path, **params):
    """Return the body of `GET /v1/<path>`, which must have status 200."""
    response = server.http.get(f"/v1/{path}", params=params)
    assert response.status_code == 200, response.text
    return response.json()


def post_json(server, path, **body):
    """Return the body of `POST /v1/<path>`, which must have status 200."""
    response = server.http.post(f"/v1/{path}", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def assert_error_response(server, path, body, status_code, detail_prefix):
    """Send `body` to `/v1/<path>`, or a GET if it is None, and check the error's status and `detail`."""
    if body is None:
        response = server.http.get(f"/v1/{path}")
    else:
        # Unlike httpx's encoder, json.dumps escapes unpaired surrogates.
        headers = {"content-type": "application/json"}
        response = server.http.post(f"/v1/{path}", content=json.dumps(body), headers=headers)
    assert response.status_code == status_code
    assert response.json()["detail"].startswith(detail_prefix)


def simulate_event_dicts(domain_name, event_count, **overrides):
    """Return a domain's simulated events by topic. `overrides` replace fields of every event."""
    return {
        kind.topic: [json.loads(line) | overrides for line in lines]
        for kind, lines in encode_simulated_events(DOMAINS[domain_name], event_count, 1)
    }
