"""A disabled domain has no topics, routes, metrics or imports, and its stored events are safe."""

import subprocess
import sys

import pytest

from support.commands import replay_files, run_command
from support.events import DOMAINS, START_MS, write_json_lines
from support.server_process import ServerProcess
from support.waiting import wait_until

BID = {"ts": START_MS, "keyword": "shoes", "bidder_id": "b", "bid": 1}
HIRE = {"ts": START_MS, "job_id": 1, "worker_id": 1, "action": "hire"}
# Imports the commands and everything of one domain, and prints the names of the loaded modules.
IMPORT_PROGRAM = """
import importlib, pkgutil, sys
import marketrank.cli.commands.evaluate, marketrank.cli.commands.replay, marketrank.cli.commands.serve
import marketrank.cli.main
for package in (f"marketrank.models.{sys.argv[1]}", f"marketrank.streams.domains.{sys.argv[1]}"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
for module in pkgutil.iter_modules(importlib.import_module("marketrank.cli.reports").__path__):
    if module.name.startswith(sys.argv[1]):
        importlib.import_module(f"marketrank.cli.reports.{module.name}")
print(*sys.modules)
"""


@pytest.fixture(scope="module")
def ads_server(tmp_path_factory):
    with ServerProcess("serve", tmp_path_factory.mktemp("ads") / "state", settings=["domains=ads"]) as server:
        yield server.wait_until_ready()


@pytest.mark.kafka
def test_a_disabled_domain_has_no_topics_until_it_is_enabled(app):
    with app.start_worker("domains=labor") as worker:
        worker.wait_until_settled()
        assert set(app.list_topics()) == {
            *("applications", "reviews", "erasures", "journal", "dead-letters"),
            *("worker-scores", "job-scores", "employer-scores", "skill-weights"),
        }
        assert worker.stop() == 0
    with app.start_worker("domains=labor,bids") as worker:
        assert worker.wait_until_ready().post_events("bids", [BID]).status_code == 200
        wait_until(lambda: app.read_table("bid-tiers"))


def test_events_of_a_disabled_domain_cannot_be_posted(ads_server):
    assert ads_server.post_events("bids", [BID]).status_code == 404


def test_a_disabled_domain_has_no_routes(ads_server):
    paths = ads_server.http.get("/openapi.json").json()["paths"]
    assert "/v1/segments" in paths
    assert [path for path in paths if any(word in path for word in ("bid", "rating", "choose", "rank"))] == []


def test_a_disabled_domain_has_no_metrics(ads_server):
    exposition = ads_server.http.get("/metrics").text
    assert "hits_residual" in exposition
    assert [word for word in ("bid", "display", "recommend") if word in exposition] == []


@pytest.mark.parametrize("name", ["labor", "ads", "serving", "ratings", "bids"])
def test_a_domain_imports_only_the_plugins_and_settings_of_the_others(name):
    result = subprocess.run([sys.executable, "-c", IMPORT_PROGRAM, name], capture_output=True, text=True, check=True)
    loaded = {module.removeprefix("marketrank.") for module in result.stdout.split() if "marketrank." in module}
    assert {f"streams.domains.{name}.processor", f"models.{name}.library"} <= loaded
    other_names = DOMAINS.keys() - {name}
    # A domain's modules are in a package of its name, or start with that name, as `ads_html` does.
    foreign_modules = {
        module for module in loaded if other_names & {part.partition("_")[0] for part in module.split(".")}
    }
    allowed_patterns = ("models.{}", "models.{}.settings", "streams.domains.{}")
    assert foreign_modules <= {pattern.format(other) for other in other_names for pattern in allowed_patterns}


@pytest.fixture
def stored_bid_tiers(tmp_path):
    """The `bid-tiers` of a state in `tmp_path` that holds one bid."""
    outputs = replay_files(tmp_path, write_json_lines(tmp_path / "bids.jsonl", [BID]))
    assert outputs["bid-tiers"]
    return outputs["bid-tiers"]


def replay_labor_only(directory):
    events_path = write_json_lines(directory / "applications.jsonl", [HIRE])
    locations = ["--state", directory / "state", "--out", directory / "out"]
    return run_command("replay", events_path, *locations, "--set", "domains=labor")


def test_a_state_with_events_of_a_disabled_domain_is_rejected_and_keeps_them(tmp_path, stored_bid_tiers):
    result = replay_labor_only(tmp_path)
    assert result.returncode == 2
    assert "of bids, which the setting domains leaves out" in result.stderr
    assert replay_files(tmp_path, tmp_path / "applications.jsonl")["bid-tiers"] == stored_bid_tiers


@pytest.mark.usefixtures("stored_bid_tiers")
def test_a_domain_can_be_disabled_once_its_scopes_are_purged(tmp_path):
    assert run_command("purge", "bids", "shoes", "--state", tmp_path / "state", "--yes").returncode == 0
    assert replay_labor_only(tmp_path).returncode == 0
