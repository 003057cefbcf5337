"""Loads the alert rules and the Grafana dashboard, and runs promtool."""

import json
import shutil
import subprocess

import pytest
import yaml

from marketrank.streams.kafka.admin.program_cache import fetch_debian_program

from support.paths import REPOSITORY_ROOT

DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"
[_ALERT_GROUP] = yaml.safe_load((DEPLOY_DIRECTORY / "alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule for rule in _ALERT_GROUP["rules"]}
GRAFANA_DASHBOARD = json.loads((DEPLOY_DIRECTORY / "grafana" / "dashboards" / "marketrank.json").read_text())
GRAFANA_TARGETS = [target for panel in GRAFANA_DASHBOARD["panels"] for target in panel.get("targets", [])]
"""The queries of all panels."""


def run_promtool(*arguments, **run_options):
    """Return promtool's exit status and its combined output. Skips the test if promtool cannot be obtained."""
    program = shutil.which("promtool")
    if not program:
        if not shutil.which("apt-get"):
            pytest.skip("promtool is not installed")
        # Older Debian releases ship it in the package prometheus.
        program = fetch_debian_program(["promtool", "prometheus"], "promtool")
    result = subprocess.run([program, *arguments], capture_output=True, text=True, **run_options)
    return result.returncode, result.stdout + result.stderr
