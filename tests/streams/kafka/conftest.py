"""Fixtures for the tests that need TLS, SASL or ACLs."""

import uuid

import pytest

from support.kafka.kafka_app import KafkaApp
from support.kafka.secure_cluster import run_secure_cluster


@pytest.fixture(scope="module")
def secure_cluster(tmp_path_factory):
    with run_secure_cluster(tmp_path_factory.mktemp("secure")) as cluster:
        yield cluster


@pytest.fixture
def secure_app(secure_cluster, tmp_path):
    """A new deployment on the secure cluster, accessed as a super user."""
    return KafkaApp(secure_cluster.get_address("PLAINTEXT"), f"t{uuid.uuid4().hex[:8]}", tmp_path)
