"""A missing permission is named in the error of the worker or command that needs it."""

import asyncio
import random

import pytest

from marketrank.state.errors import StateError
from marketrank.streams.kafka.admin.permissions import require_permissions
from marketrank.streams.kafka.client.batch_producer import BatchProducer
from marketrank.streams.kafka.client.cluster import RETRIABLE_ERRORS

from support.builders.event_generators import generate_reviews
from support.commands import build_set_options, run_command
from support.events import EVENT_KINDS, write_json_lines

pytestmark = pytest.mark.kafka


@pytest.fixture
def worker_cluster(secure_cluster, secure_app):
    return secure_cluster.create_cluster("SASL", *secure_cluster.get_worker_settings(secure_app))


@pytest.fixture
def run_as_ann(secure_cluster, secure_app):
    """A function that runs a command with the worker's settings."""

    def run_with_settings(*arguments, settings=()):
        options = build_set_options([*secure_cluster.get_worker_settings(secure_app), *settings])
        return run_command(*arguments, "--brokers", secure_cluster.get_address("SASL"), *options, timeout=200)

    return run_with_settings


@pytest.fixture
def reviews_path(secure_app):
    """A file of valid events, for a deployment whose input topics exist."""
    for name in EVENT_KINDS:
        secure_app.create_topic(name, 1)
    return write_json_lines(secure_app.directory / "reviews.jsonl", generate_reviews(random.Random(1), 3))


@pytest.mark.parametrize(
    ("resource_type", "expected_pattern"),
    [
        ("TOPIC", r"Read on the topic \w+\.journal, and \d+ more"),
        ("TRANSACTIONAL_ID", r"Write on the transactional-id \w+\.shard-0, and 1 more"),
    ],
)
def test_a_missing_permission_is_named(secure_cluster, secure_app, worker_cluster, resource_type, expected_pattern):
    secure_cluster.grant_worker_permissions(secure_app, omitted_resource_type=resource_type)
    with pytest.raises(StateError, match=f"{expected_pattern}: `marketrank doctor"):
        asyncio.run(require_permissions(worker_cluster))


def test_a_worker_without_a_permission_prints_one_line_and_exits_2(secure_cluster, secure_app, run_as_ann):
    secure_cluster.grant_worker_permissions(secure_app, omitted_resource_type="GROUP")
    result = run_as_ann("worker", "--state", secure_app.directory / "state", "--port", 0)
    [line] = [line for line in result.stderr.splitlines() if " INFO " not in line]
    assert result.returncode == 2
    assert f"we lack the permission Read on the group {secure_app.id}: `marketrank doctor" in line


def test_a_denied_producer_names_its_transactional_id(secure_app, worker_cluster):
    async def start_producer():
        async with BatchProducer(worker_cluster, f"{secure_app.id}.shard-0"):
            pass

    with pytest.raises(RETRIABLE_ERRORS, match=r"the transactional id \w+\.shard-0: `marketrank doctor`"):
        asyncio.run(start_producer())


def test_send_without_the_permission_write_names_the_topic(secure_cluster, secure_app, run_as_ann, reviews_path):
    secure_cluster.grant_worker_permissions(secure_app)
    result = run_as_ann("send", reviews_path, "--create")
    [line] = result.stderr.splitlines()
    assert result.returncode == 2
    assert f"we lack a permission for the topic {secure_app.id}.reviews" in line


def test_a_sender_that_may_only_write_inputs_gets_a_suggestion_for_a_mistyped_app_id(
    secure_cluster, secure_app, run_as_ann, reviews_path
):
    secure_cluster.set_password("cy")
    secure_cluster.grant_operations("cy", "TOPIC", [f"{secure_app.id}.{name}" for name in EVENT_KINDS], "Write")
    result = run_as_ann("send", reviews_path, settings=["kafka.username=cy", f"app_id={secure_app.id}x"])
    assert result.returncode == 2
    assert f"Did you mean app_id {secure_app.id}" in result.stderr
