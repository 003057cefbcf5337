"""Fixtures and hooks for the whole suite: the broker, the browser, and the order in which tests run."""

import gc
import os
import shutil
import subprocess
import sys
import uuid

import pytest
from playwright.sync_api import expect, sync_playwright

from marketrank.streams.kafka.admin.local_broker import run_local_broker

from support.kafka.kafka_app import FAST_CLEANER_CONFIG, KafkaApp

# The tests start many processes, which would otherwise each compile the same bytecode.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")

# Its tests take longest, so they start first and are spread over the processes.
FAULT_TEST_FILE = "test_faults.py"


def pytest_sessionstart(session):
    """Compile the kernels before parallel tests start. Otherwise each process would do so, and tests would time out."""
    if session.config.getoption("numprocesses") and not hasattr(session.config, "workerinput"):
        warm_up = [sys.executable, "-m", "marketrank.cli.warm_up"]
        with subprocess.Popen([*warm_up, "serving,ratings,bids"]):
            subprocess.run([sys.executable, "-m", "marketrank.cli", "demo"], check=True, stdout=subprocess.DEVNULL)
        subprocess.run(warm_up, check=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that use the browser, and keep each file in one process so that its fixtures are built once."""
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)
        if item.path.name != FAULT_TEST_FILE:
            group_name = "-".join(item.path.with_suffix("").parts[-3:])
            item.add_marker(pytest.mark.xdist_group(group_name))
    kafka_paths = {item.path for item in items if item.get_closest_marker("kafka")}
    items.sort(key=lambda item: (item.path.name != FAULT_TEST_FILE, item.path not in kafka_paths))


def pytest_collection_finish():
    """Exempt the imported modules and the collected tests from garbage collection, which would keep scanning them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def brokers(tmp_path_factory):
    with run_local_broker(tmp_path_factory.mktemp("kafka"), 0, FAST_CLEANER_CONFIG) as broker:
        yield broker.address


@pytest.fixture
def app(brokers, tmp_path):
    return KafkaApp(brokers, f"t{uuid.uuid4().hex[:8]}", tmp_path)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if "CI" in os.environ else pytest.skip)("chromium is not on PATH")
    expect.set_options(timeout=30_000)
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)
