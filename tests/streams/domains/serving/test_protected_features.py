"""The protected-attribute policy for displays that are stored, posted over HTTP or read from Kafka."""

import json

import pytest

from support.builders.displays import JOB_IDS, make_job_displays, plant_feature
from support.embedded import TIMERS_DISABLED, score_batches
from support.events import parse_records
from support.server_process import ServerProcess

SERVING_ONLY = "domains=serving"
UNRESTRICTED = "serving.placements.jobs.restricted=false"
FEATURE = "g"
DISPLAYS = make_job_displays(plant_feature(FEATURE, "Male", "Female"), count=1500)
LAWFUL_TERMS = ["os=android", "os=ios"]


def request_choice(server, gender, os="android", placement="jobs"):
    body = {"placement": placement, "candidates": JOB_IDS, "features": {FEATURE: gender, "os": os}}
    return server.http.post("/v1/choose", json=body).json()


def assert_choices_depend_on_os_only(server, placement="jobs"):
    men, women = (request_choice(server, gender, placement=placement)["candidates"] for gender in ("Male", "Female"))
    assert men == women
    ios_users = request_choice(server, "Male", "ios", placement)["candidates"]
    assert ios_users[2]["propensity"] > 0.9 > men[2]["propensity"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server that never refreshes or retrains, on a state whose click model for `jobs` reads gender."""
    state = tmp_path_factory.mktemp("serve") / "state"
    [model] = score_batches(state, [("displays", DISPLAYS)], SERVING_ONLY, UNRESTRICTED)["click-models"]
    assert f"{FEATURE}=Male" in json.loads(model)["user_encoding"]["terms"]
    with ServerProcess("serve", state, settings=(SERVING_ONLY, "serving.scheme=logit", *TIMERS_DISABLED)) as server:
        server.wait_until_ready()
        yield server


def test_a_stored_click_model_that_reads_a_barred_feature_makes_no_choice(server):
    assert request_choice(server, "Male")["scheme"] == "bayes"
    assert_choices_depend_on_os_only(server)


def test_nothing_barred_is_read_before_the_first_refresh(server):
    server.post_events("displays", [display | {"placement": "careers"} for display in DISPLAYS])
    assert_choices_depend_on_os_only(server, "careers")


def test_the_placement_names_its_exclusions(server):
    placement = server.fetch_json("/v1/placement?placement=jobs")
    [exclusion] = placement["exclusions"]
    assert (placement["restricted"], placement["terms"]) == (True, LAWFUL_TERMS)
    assert (exclusion["feature"], exclusion["cause"], exclusion["attribute"]) == (FEATURE, "levels", "gender")


def test_changed_settings_apply_to_the_stored_displays(tmp_path):
    unrestricted = score_batches(tmp_path / "changed", [("displays", DISPLAYS)], SERVING_ONLY, UNRESTRICTED)
    outputs = score_batches(tmp_path / "changed", [], SERVING_ONLY)
    assert outputs == score_batches(tmp_path / "new", [("displays", DISPLAYS)], SERVING_ONLY) != unrestricted
    assert parse_records(outputs, "click-models")["jobs", "logit"]["user_encoding"]["terms"] == LAWFUL_TERMS


@pytest.mark.kafka
def test_a_worker_publishes_and_serves_a_click_model_without_the_barred_feature(app):
    with app.start_worker(SERVING_ONLY, "serving.scheme=logit") as worker:
        worker.wait_until_ready()
        app.produce_values("displays", DISPLAYS, partitions=4)
        worker.wait_until_settled()
        assert request_choice(worker, "Male")["scheme"] == "logit"
        assert_choices_depend_on_os_only(worker)
    [model] = map(json.loads, app.read_table("click-models").values())
    assert (model["user_encoding"]["terms"], model["excluded_features"]) == (LAWFUL_TERMS, [FEATURE])
