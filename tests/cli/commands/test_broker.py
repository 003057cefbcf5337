"""The local broker overwrites only files that it wrote."""

import socket

import pytest

from marketrank.streams.kafka.admin.local_broker import BrokerError, run_local_broker


@pytest.mark.parametrize("name", ["broker.properties", "broker.log", "data", "data/sales-2025/report.csv"])
def test_a_foreign_file_with_a_name_that_the_broker_uses_is_rejected(assert_fails_without_changes, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("node.id=7\n")
    expected_message = f"{name.partition('/')[0]} was not written by this broker"
    assert_fails_without_changes("broker --state . --port 0", expected_message)


@pytest.mark.kafka
def test_the_files_of_an_earlier_start_are_accepted_beside_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    overrides = {"num.io.threads": "invalid"}  # Kafka exits on this, after the configuration and the log are written.
    with pytest.raises(BrokerError, match=r"num\.io\.threads"), run_local_broker(tmp_path, 0, overrides):
        pass
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(BrokerError, match="Address already in use"), run_local_broker(tmp_path, port, overrides):
            pass
