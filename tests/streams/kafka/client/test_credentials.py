"""Invalid connection settings are rejected before any connection is opened."""

import pytest

from marketrank.streams.config.settings import SettingsError

from support.kafka.kafka_app import create_cluster


@pytest.mark.parametrize(
    ("assignments", "expected_message"),
    [
        ("sasl=GSSAPI", "expected PLAIN, SCRAM-SHA-256"),
        ("sasl=PLAIN username=ann", "needs kafka.username and kafka.password_file"),
        ("username=ann", "kafka.sasl must be too"),
        ("tls=false ca_file=ca.pem", "kafka.tls is false"),
        ("sasl=OAUTHBEARER", "either kafka.token_file or kafka.token_url"),
        ("sasl=PLAIN token_file=token", "are for OAUTHBEARER"),
        ("sasl=OAUTHBEARER token_url=http://login.invalid/token", "expected https"),
        ("sasl=OAUTHBEARER token_url=https://ann:hunter2@login.invalid/token", "no user or password"),
        ("sasl=PLAIN username=ann password_file=hunter2", "kafka.password_file names: No such file"),
        ("sasl=PLAIN username=ann password_file=lines", "as one line"),
        ("sasl=PLAIN username=ann password=hunter2", "did you mean kafka.password_file"),
        ("ca_file=lines", "no certificate in PEM form"),
    ],
)
def test_invalid_settings_are_rejected_without_echoing_a_secret(assignments, expected_message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lines").write_text("ann\nhunter2\n")
    with pytest.raises(SettingsError, match=expected_message) as error_info:
        create_cluster("127.0.0.1:1", *(f"kafka.{assignment}" for assignment in assignments.split()))
    assert "hunter2" not in str(error_info.value)


def test_a_port_out_of_range_is_rejected():
    with pytest.raises(SettingsError, match="takes host:port"):
        create_cluster("127.0.0.1:65536")
