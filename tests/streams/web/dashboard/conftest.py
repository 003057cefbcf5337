"""One populated server for all dashboard tests."""

import pytest

from oracles.golden import make_ad_event, make_application, make_golden_applications
from support.events import START_MS
from support.server_process import ServerProcess
from support.web.dashboard import FAST_TIMERS, MARKUP, SPECIAL_IDS, SPECIAL_SCOPE, DashboardDriver
from support.web.http_queries import simulate_event_dicts


def generate_special_ad_events():
    """Yield events whose ids need escaping. A quarter of users have the feature `MARKUP`; half of those convert."""
    for user_index in range(2400):
        ts = START_MS + user_index * 60_000
        features = {SPECIAL_IDS[0]: MARKUP if user_index % 4 == 0 else SPECIAL_IDS[-1]}
        ids = {
            "category": SPECIAL_SCOPE,
            "user_id": f"{MARKUP}{user_index}",
            "line_item_id": SPECIAL_IDS[user_index % len(SPECIAL_IDS)],
            "advertiser_id": SPECIAL_IDS[4],
        }
        yield make_ad_event(ts, "impression", features=features, **ids)
        if user_index % 8 == 0 or user_index % 101 == 0:
            yield make_ad_event(ts + 1000, "conversion", **ids)


def generate_special_applications():
    """Yield one job for each of `SPECIAL_IDS`. All of them apply to it, and the worker with the job's id is hired."""
    for job_id in SPECIAL_IDS:
        for worker_id in SPECIAL_IDS:
            action = "hire" if worker_id == job_id else "reject"
            fields = {"market": SPECIAL_SCOPE, "employer_id": job_id, "skills": [MARKUP]}
            yield make_application(START_MS, worker_id, action, job_id, **fields)


@pytest.fixture(scope="session")
def dashboard_server(tmp_path_factory):
    """A settled server with one dead letter for each of `SPECIAL_IDS`. Tests that post events use new scopes."""
    events = simulate_event_dicts("labor", 3000, market="m") | simulate_event_dicts("ads", 30_000)
    events["applications"] += [event | {"market": "golden"} for event in make_golden_applications()]
    events["applications"] += generate_special_applications()
    events["ad-events"] += [*generate_special_ad_events(), make_ad_event(START_MS, "click", "only", category="tiny")]
    invalid_events = [make_application(START_MS, "w", action) for action in SPECIAL_IDS]
    with ServerProcess("serve", tmp_path_factory.mktemp("serve") / "state", settings=FAST_TIMERS) as server:
        server.wait_until_ready()
        for topic, topic_events in events.items():
            assert server.post_events(topic, topic_events).json()["refused"] == 0
        assert server.post_events("applications", invalid_events).status_code == 422
        server.wait_until_settled()
        yield server


@pytest.fixture
def driver(browser, dashboard_server):
    with DashboardDriver(browser, dashboard_server) as driver:
        yield driver
