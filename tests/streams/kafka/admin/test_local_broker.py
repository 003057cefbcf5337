"""The local broker, run as a real process."""

import re
import socket

import psutil
import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from marketrank.streams.kafka.admin.local_broker import BrokerError, run_local_broker

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def broker_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("broker") / "with space, and comma"


@pytest.fixture(scope="module")
def broker(broker_directory):
    with run_local_broker(broker_directory, 0) as running_broker:
        yield running_broker


def start_and_stop(directory, port=0, **overrides):
    with run_local_broker(directory, port, overrides):
        pass


def test_data_survives_a_restart(tmp_path):
    with run_local_broker(tmp_path, 0) as first_broker:
        admin = AdminClient({"bootstrap.servers": first_broker.address})
        admin.create_topics([NewTopic("notes", 1)])["notes"].result(30)
        producer = Producer({"bootstrap.servers": first_broker.address, "transactional.id": "writer"})
        producer.init_transactions(30)
        producer.begin_transaction()
        producer.produce("notes", b"persisted")
        producer.commit_transaction(30)
        del admin, producer
    assert first_broker.process.returncode is not None

    with run_local_broker(tmp_path, int(first_broker.address.split(":")[1])) as second_broker:
        consumer = Consumer({"bootstrap.servers": second_broker.address, "group.id": "reader"})
        consumer.assign([TopicPartition("notes", 0, 0)])
        message = consumer.poll(30)
        consumer.close()
    assert second_broker.address == first_broker.address
    assert message.value() == b"persisted"


def test_the_broker_listens_on_loopback_only(broker):
    connections = psutil.Process(broker.process.pid).net_connections()
    addresses = [connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN]
    assert addresses == ["127.0.0.1", "127.0.0.1"]


def test_a_metadata_request_does_not_create_a_topic(broker):
    producer = Producer({"bootstrap.servers": broker.address, "allow.auto.create.topics": True})
    assert producer.list_topics("typo", 30).topics["typo"].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_a_directory_in_use_is_rejected(broker, broker_directory):
    with pytest.raises(BrokerError, match="in use by another broker"):
        start_and_stop(broker_directory)
    assert broker.process.poll() is None


def test_a_port_in_use_is_rejected(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(BrokerError, match=f"{port}: Address already in use"):
            start_and_stop(tmp_path, port)


def test_an_invalid_setting_is_quoted_from_the_log(tmp_path):
    with pytest.raises(BrokerError, match=re.escape(str(tmp_path / "broker.log"))) as error_info:
        start_and_stop(tmp_path, **{"num.io.threads": "many"})
    assert "num.io.threads" in str(error_info.value)


def test_a_crash_during_startup_is_reported_with_the_log(tmp_path):
    start_and_stop(tmp_path)
    (tmp_path / "data" / "meta.properties").write_text("version=99\n")
    with pytest.raises(BrokerError, match=r"(?s)exited with status 1 while starting.*broker\.log.*99"):
        start_and_stop(tmp_path)
