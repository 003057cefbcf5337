"""The services of `docker compose up`, except Grafana, run as local processes and used as a user would."""

import json
import re

import pytest

from support.local_stack import LocalStack, build_kubernetes_manifests, get_pod_spec, load_compose_services
from support.monitoring import ALERTS, GRAFANA_TARGETS, run_promtool
from support.paths import REPOSITORY_ROOT
from support.waiting import wait_until

pytestmark = pytest.mark.kafka

WORKERS = ("worker:8066", "worker-2:8066")
PROMETHEUS = "prometheus:9090"
POD = "pod:8066"
WRITE_TOKEN = "from-the-host"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    services = load_compose_services(MARKETRANK_WEB_TOKEN=WRITE_TOKEN, MARKETRANK_RETRAIN_SECONDS="10")
    with LocalStack(tmp_path_factory.mktemp("stack"), services) as stack:
        stack.start_kafka()
        assert stack.start_service("token").wait() == 0
        stack.start_prometheus()
        for name in ("worker", "worker-2", "demo"):
            stack.start_service(name)
        yield stack


def read_printed_password(stack):
    return re.search(r"the password (\w+)", stack.read_log("token"))[1]


@pytest.fixture(scope="module")
def password(stack):
    """The read token that the `token` service printed."""
    return read_printed_password(stack)


def query_prometheus(stack, expression, condition=lambda _: True):
    """Return the series of an instant query, repeating it until they satisfy `condition`."""

    def get_series(response):
        return response.json()["data"]["result"]

    response = stack.wait_for_response(
        PROMETHEUS, "/api/v1/query", lambda response: condition(get_series(response)), params={"query": expression}
    )
    return get_series(response)


@pytest.mark.parametrize("worker", WORKERS)
def test_the_dashboard_needs_the_printed_password(stack, password, worker):
    assert "text/html" in stack.wait_for_response(worker, "/", auth=("anyone", password)).headers["content-type"]
    assert stack.send_get(worker, "/", auth=("anyone", "")).status_code == 401


def test_posting_needs_the_hosts_token_and_not_the_printed_password(stack, password):
    stack.wait_for_response(WORKERS[0], "/readyz")
    url = stack.get_url(WORKERS[0], "/v1/events/reviews")
    review = {"ts": "2026-01-05T09:30:00Z", "job_id": "j", "worker_id": "w", "stars": 5}
    for token, expected_status in {password: 403, WRITE_TOKEN: 200}.items():
        response = stack.http.post(url, json=review, headers={"Authorization": f"Bearer {token}"})
        assert response.status_code == expected_status


def test_the_password_persists_across_restarts(stack, password):
    assert stack.start_service("token").wait() == 0
    assert read_printed_password(stack) == password


def test_the_example_consumer_reads_the_ratings_of_the_example_producers_hire(stack):
    stack.wait_for_response(WORKERS[0], "/readyz")
    examples_directory = REPOSITORY_ROOT / "examples"
    assert (
        stack.start_process("producer", ["python", str(examples_directory / "producer.py"), "kafka:9092"]).wait() == 0
    )
    consumer = stack.start_process("consumer", ["python", str(examples_directory / "consumer.py"), "kafka:9092"])

    def is_hired_worker_ahead():
        output = stack.read_log("consumer")
        assert consumer.poll() is None, output
        ratings = dict(re.findall(r"^example (\w+) (\S+)\n", output, re.MULTILINE))
        return len(ratings) == 2 and float(ratings["w1"]) > 1 > float(ratings["w2"])

    wait_until(is_hired_worker_ahead)
    stack.processes.pop("consumer").kill()


@pytest.mark.parametrize("worker", WORKERS)
def test_the_demo_produces_target_segments(stack, password, worker):
    path = "/v1/segments?category=demo-travel"
    stack.wait_for_response(worker, path, lambda response: '"verdict":"target"' in response.text, auth=("", password))


def test_the_demo_keeps_sending_valid_events(stack):
    for topic in ("ad-events", "applications"):
        expression = f'sum(rate(marketrank_events_total{{topic="{topic}",outcome="accepted"}}[4s])) > 0'
        query_prometheus(stack, expression, condition=bool)
    assert query_prometheus(stack, 'marketrank_events_total{outcome="refused"} > 0') == []


def test_prometheus_scrapes_both_workers(stack):
    all_series = query_prometheus(stack, "marketrank_shards == 2", condition=lambda all_series: len(all_series) == 2)
    instances = {series["metric"]["instance"] for series in all_series}
    assert instances == {stack.local_addresses[worker] for worker in WORKERS}


def test_prometheus_evaluates_every_alert_rule(stack):
    response = stack.wait_for_response(PROMETHEUS, "/api/v1/rules", lambda response: '"unknown"' not in response.text)
    [group] = response.json()["data"]["groups"]
    assert {rule["name"]: rule["health"] for rule in group["rules"]} == dict.fromkeys(ALERTS, "ok")


@pytest.mark.parametrize("worker", WORKERS)
def test_the_metrics_pass_promtools_lint(stack, worker):
    response = stack.wait_for_response(worker, "/metrics", lambda response: "marketrank_events_total{" in response.text)
    assert run_promtool("check", "metrics", input=response.text) == (0, "")


def test_every_grafana_panel_has_data(stack):
    for target in GRAFANA_TARGETS:
        expression = target["expr"].replace("$job", "marketrank").replace("$__rate_interval", "5m")
        response = stack.send_get(PROMETHEUS, "/api/v1/query", params={"query": expression})
        assert response.status_code == 200, response.text
        # The demo removes no events, and a trailing `> 0` would filter out series that are idle.
        if "marketrank_removed_events_total" not in expression:
            query_prometheus(stack, expression.removesuffix(" > 0"), condition=bool)


def test_the_kubernetes_worker_joins_the_group_passes_its_probes_and_stops_cleanly(stack, password):
    manifests = build_kubernetes_manifests()
    pod = stack.start_pod(manifests, {"marketrank-tokens": {"read": password, "write": WRITE_TOKEN}})
    [container] = get_pod_spec(manifests)["containers"]
    for probe in ("livenessProbe", "readinessProbe"):
        stack.wait_for_response(POD, container[probe]["httpGet"]["path"])
    assert stack.send_get(POD, "/v1/scopes").status_code == 401
    stack.wait_for_response(POD, "/v1/scopes", lambda response: "demo-design" in response.text, auth=("", password))
    pod.terminate()
    assert pod.wait(60) == 0
    assert [json.loads(line) for line in stack.read_log("pod").splitlines()]
