"""Every way of connecting to a real broker, and the explanation of every kind of rejection."""

import asyncio
import base64
import json
import logging
import random
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from marketrank.streams.config.settings import SettingsError
from marketrank.streams.kafka.client.batch_producer import BatchProducer
from marketrank.streams.kafka.client.cluster import RETRIABLE_ERRORS

from support.builders.event_generators import generate_reviews
from support.commands import build_set_options, run_command
from support.events import write_json_lines
from support.kafka.kafka_app import create_cluster
from support.kafka.secure_cluster import PASSWORD, encode_private_key, make_token
from support.server_process import find_free_port

pytestmark = pytest.mark.kafka
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "scram-sha-512"]


def count_brokers(cluster):
    async def describe_cluster():
        async with cluster.open_admin() as admin:
            return await admin.describe_cluster()

    return len(asyncio.run(describe_cluster())["brokers"])


def get_rejection(cluster):
    """Connect, which must raise a `SettingsError` of one line, and return its message."""
    with pytest.raises(SettingsError) as error_info:
        count_brokers(cluster)
    assert "\n" not in str(error_info.value)
    return str(error_info.value)


def write_client_certificate(secure_cluster, authority):
    """Write a certificate that `authority` has signed, and return the settings that use it."""
    pem = authority.issue_cert("client").private_key_and_cert_chain_pem.bytes()
    return [
        f"kafka.ca_file={secure_cluster.ca_file}",
        f"kafka.cert_file={secure_cluster.write_file('client.pem', pem)}",
    ]


def create_sasl_cluster(secure_cluster, *settings, mechanism="SCRAM-SHA-512"):
    return secure_cluster.create_cluster("SASL", *secure_cluster.get_tls_login_settings("ann", mechanism), *settings)


def create_token_cluster(secure_cluster, token):
    path = secure_cluster.write_file("token", token.encode())
    settings = [f"kafka.ca_file={secure_cluster.ca_file}", "kafka.sasl=OAUTHBEARER", f"kafka.token_file={path}"]
    return secure_cluster.create_cluster("SASL", *settings)


@contextmanager
def run_token_endpoint(responses):
    """Yield the endpoint's setting and the list of its requests. The last of the (status, body) `responses` repeats."""
    requests = []

    class TokenHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.headers["Authorization"], self.rfile.read(int(self.headers["Content-Length"]))))
            status, body = responses[min(len(requests), len(responses)) - 1]
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), TokenHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"kafka.token_url=http://127.0.0.1:{server.server_port}/token", requests
        finally:
            server.shutdown()


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_right_password_is_accepted(secure_cluster, mechanism):
    assert count_brokers(create_sasl_cluster(secure_cluster, mechanism=mechanism)) == 1


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_password_is_reported_but_not_echoed(secure_cluster, mechanism):
    path = secure_cluster.write_file("wrong", b"hunter2")
    cluster = create_sasl_cluster(secure_cluster, f"kafka.password_file={path}", mechanism=mechanism)
    message = get_rejection(cluster)
    assert f"refused the {mechanism.upper()} password of ann" in message
    assert "hunter2" not in message + repr(vars(cluster)) + repr(cluster.client_options)


def test_a_password_file_may_have_a_byte_order_mark_and_crlf(secure_cluster):
    path = secure_cluster.write_file("windows", f"{PASSWORD}\r\n".encode("utf-8-sig"))
    assert count_brokers(create_sasl_cluster(secure_cluster, f"kafka.password_file={path}")) == 1


def test_tls_connects(secure_cluster):
    assert count_brokers(secure_cluster.create_cluster("TLS", f"kafka.ca_file={secure_cluster.ca_file}")) == 1


def test_mutual_tls_connects(secure_cluster):
    settings = write_client_certificate(secure_cluster, secure_cluster.authority)
    assert count_brokers(secure_cluster.create_cluster("MUTUAL_TLS", *settings)) == 1


def test_an_encrypted_client_key_works_only_with_its_password_file(secure_cluster):
    certificate = secure_cluster.authority.issue_cert("client")
    key = encode_private_key(certificate, serialization.BestAvailableEncryption(PASSWORD.encode()))
    settings = [
        f"kafka.ca_file={secure_cluster.ca_file}",
        f"kafka.cert_file={secure_cluster.write_file('certificate.pem', certificate.cert_chain_pems[0].bytes())}",
        f"kafka.key_file={secure_cluster.write_file('key.pem', key)}",
    ]
    password_setting = f"kafka.key_password_file={secure_cluster.password_file}"
    assert count_brokers(secure_cluster.create_cluster("MUTUAL_TLS", *settings, password_setting)) == 1
    with pytest.raises(SettingsError, match="key_password_file"):
        secure_cluster.create_cluster("MUTUAL_TLS", *settings)


def test_a_replaced_certificate_is_used_by_the_next_connection(secure_cluster):
    cluster = secure_cluster.create_cluster("MUTUAL_TLS", *write_client_certificate(secure_cluster, trustme.CA()))
    assert "refused the client certificate" in get_rejection(cluster)
    write_client_certificate(secure_cluster, secure_cluster.authority)
    assert count_brokers(cluster) == 1


def test_sasl_is_unencrypted_only_if_tls_is_disabled_explicitly(secure_cluster):
    settings = secure_cluster.get_login_settings("ann")
    assert "does not use TLS" in get_rejection(secure_cluster.create_cluster("UNENCRYPTED_SASL", *settings))
    assert count_brokers(secure_cluster.create_cluster("UNENCRYPTED_SASL", *settings, "kafka.tls=false")) == 1


def test_a_client_outlives_its_sasl_session_without_an_error(secure_cluster):
    settings = [*secure_cluster.get_login_settings("ann"), "kafka.tls=false"]
    cluster = secure_cluster.create_cluster("UNENCRYPTED_SASL", *settings)

    async def describe_twice():
        async with cluster.open_admin() as admin:
            first_description = await admin.describe_cluster()
            await asyncio.sleep(2.1)  # This listener's sessions last 2 s.
            assert await admin.describe_cluster() == first_description

    asyncio.run(describe_twice())


@pytest.mark.parametrize(
    ("listener", "client", "expected_text"),
    [
        ("TLS", "system authorities", "has an untrusted certificate"),
        ("WRONG_HOST", "tls", "a certificate for another host"),
        ("MUTUAL_TLS", "tls", "requires a client certificate"),
        ("PLAINTEXT", "tls", "does not use TLS"),
        ("TLS", "plaintext", "requires TLS: set kafka.tls=true"),
        ("SASL", "tls", "requires SASL with OAUTHBEARER or PLAIN or SCRAM-SHA-256 or SCRAM-SHA-512"),
        ("UNENCRYPTED_SASL", "plaintext", "requires SASL with SCRAM-SHA-512"),
        ("UNENCRYPTED_SASL", "unencrypted PLAIN", "requires SASL with SCRAM-SHA-512"),
        ("TLS", "SCRAM over tls", "does not use SASL"),
    ],
)
def test_a_mismatch_with_the_listener_is_explained(secure_cluster, listener, client, expected_text):
    settings_by_client = {
        "plaintext": [],
        "system authorities": ["kafka.tls=true"],
        "tls": [f"kafka.ca_file={secure_cluster.ca_file}"],
        "unencrypted PLAIN": [*secure_cluster.get_login_settings("ann", "PLAIN"), "kafka.tls=false"],
        "SCRAM over tls": secure_cluster.get_tls_login_settings("ann"),
    }
    assert expected_text in get_rejection(secure_cluster.create_cluster(listener, *settings_by_client[client]))


def test_a_refused_or_closed_connection_is_retriable(secure_cluster):
    def close_connections(listener):
        with suppress(OSError):
            while True:
                listener.accept()[0].close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=close_connections, args=[listener], daemon=True).start()
        for port in (find_free_port(), listener.getsockname()[1]):
            for settings in ([], secure_cluster.get_tls_login_settings("ann")):
                with pytest.raises(RETRIABLE_ERRORS, match=f"127.0.0.1:{port} cannot be reached"):
                    count_brokers(create_cluster(f"127.0.0.1:{port}", *settings))
        listener.shutdown(socket.SHUT_RDWR)


def test_a_token_from_a_file_is_accepted(secure_cluster):
    assert count_brokers(create_token_cluster(secure_cluster, make_token("ann"))) == 1


def test_an_expired_token_is_reported_but_not_echoed(secure_cluster):
    token = make_token("ann", -3600)
    message = get_rejection(create_token_cluster(secure_cluster, token))
    assert "refused the token from kafka.token_file" in message
    assert token not in message


def test_a_token_is_cached_across_connections_and_requested_again_after_a_rejection(secure_cluster):
    token_responses = [
        (200, {"access_token": make_token("ann", seconds), "expires_in": 600}) for seconds in (-3600, 600)
    ]
    with run_token_endpoint([(503, {}), *token_responses]) as (url_setting, requests):
        cluster = create_sasl_cluster(secure_cluster, url_setting, "kafka.token_scope=kafka", mechanism="OAUTHBEARER")
        with pytest.raises(RETRIABLE_ERRORS, match="status 503"):
            count_brokers(cluster)
        assert "refused the token from kafka.token_url" in get_rejection(cluster)
        assert [count_brokers(cluster), count_brokers(cluster)] == [1, 1]
    authorization = "Basic " + base64.b64encode(b"ann:open+sesame%2C+4%3Dx").decode()
    assert requests == [(authorization, b"grant_type=client_credentials&scope=kafka")] * 3


def test_a_rejection_by_the_token_endpoint_is_reported_without_its_body(secure_cluster):
    with run_token_endpoint([(401, {"error": "invalid_client", "echo": PASSWORD})]) as (url_setting, _):
        message = get_rejection(create_sasl_cluster(secure_cluster, url_setting, mechanism="OAUTHBEARER"))
    assert "gave ann no token (status 401)" in message
    assert PASSWORD not in message


def test_a_running_client_picks_up_a_rotated_password_and_logs_the_rejection_once(secure_cluster, caplog):
    secure_cluster.set_password("bo", "first")
    path = secure_cluster.write_file("rotated", b"first")
    cluster = create_sasl_cluster(secure_cluster, "kafka.username=bo", f"kafka.password_file={path}")

    async def rotate_password():
        async with cluster.open_client() as client:
            assert await client.ready(1)
            secure_cluster.set_password("bo", "second")
            # Each connection group of a client has a separate connection, so this one is new.
            assert [await client.ready(1, group=1), await client.ready(1, group=1)] == [False, False]
            with pytest.raises(RETRIABLE_ERRORS, match="password of bo"):
                await BatchProducer(cluster).__aenter__()
            path.write_text("second")
            assert await client.ready(1, group=1)

    asyncio.run(rotate_password())
    warnings = [record for record in caplog.records if record.levelno == logging.WARNING]
    [message] = [record.message for record in warnings if record.name.startswith("marketrank")]
    assert "refused the SCRAM-SHA-512 password of bo" in message


@pytest.mark.parametrize("command", ["worker", "send", "doctor"])
def test_a_command_with_a_wrong_password_prints_one_line_and_exits_2(secure_cluster, command, tmp_path):
    arguments_by_command = {
        "worker": ["--state", tmp_path / "state", "--port", 0],
        "send": [write_json_lines(tmp_path / "reviews.jsonl", generate_reviews(random.Random(1), 3))],
        "doctor": [],
    }
    path = secure_cluster.write_file("wrong", b"hunter2")
    options = build_set_options([*secure_cluster.get_tls_login_settings("ann"), f"kafka.password_file={path}"])
    address = secure_cluster.get_address("SASL")
    result = run_command(command, *arguments_by_command[command], "--brokers", address, *options, timeout=200)
    assert result.returncode == 2
    assert [line for line in (result.stdout + result.stderr).splitlines() if " INFO " not in line] == [
        f"marketrank: Kafka at {address} refused the SCRAM-SHA-512 password of ann: "
        "check kafka.username and kafka.password_file"
    ]
