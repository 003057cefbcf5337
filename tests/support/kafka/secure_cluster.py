"""A broker with a listener for each security protocol, which denies everything that no ACL allows."""

import base64
import json
import shlex
import time
from collections import defaultdict
from contextlib import contextmanager
from itertools import pairwise

import trustme
from confluent_kafka import admin
from cryptography.hazmat.primitives import serialization

from marketrank.streams.kafka.admin.local_broker import run_local_broker

from support.events import EVENT_KINDS, OUTPUTS
from support.kafka.kafka_app import create_cluster
from support.server_process import find_free_port
from support.waiting import wait_until

PASSWORD = "open sesame, 4=x"
PROTOCOLS_BY_LISTENER = {
    "PLAINTEXT": "PLAINTEXT",
    "TLS": "SSL",
    "MUTUAL_TLS": "SSL",
    "SASL": "SASL_SSL",
    "UNENCRYPTED_SASL": "SASL_PLAINTEXT",
    "WRONG_HOST": "SSL",
    "CONTROLLER": "PLAINTEXT",
}
MARKER_TOPIC_PREFIX = "marker-"


def make_token(subject, lifetime_seconds=600):
    """Return an unsigned JWT, which Kafka's default validator accepts."""
    now = int(time.time())
    parts = ({"alg": "none"}, {"sub": subject, "iat": now - 7200, "exp": now + lifetime_seconds})
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def encode_private_key(certificate, encryption):
    """Return the key of a trustme `certificate` as PKCS #8 in PEM form."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


class SecureCluster:
    """The broker's addresses and files. `admin` and every client of the PLAINTEXT listener are super users."""

    admin: admin.AdminClient

    def __init__(self, directory):
        self.directory = directory
        self.authority = trustme.CA()
        self.ports = {}
        while len(set(self.ports.values())) < len(PROTOCOLS_BY_LISTENER):
            self.ports = {listener: find_free_port() for listener in PROTOCOLS_BY_LISTENER}
        self.ca_file = self.write_file("ca.pem", self.authority.cert_pem.bytes())
        self.password_file = self.write_file("password", f"{PASSWORD}\n".encode())

    def write_file(self, name, content):
        path = self.directory / name
        path.write_bytes(content)
        return path

    def get_address(self, listener):
        return f"127.0.0.1:{self.ports[listener]}"

    def get_login_settings(self, user, mechanism="SCRAM-SHA-512"):
        """Return the SASL settings of `user`, without `kafka.ca_file`."""
        return [f"kafka.sasl={mechanism}", f"kafka.username={user}", f"kafka.password_file={self.password_file}"]

    def get_tls_login_settings(self, user, mechanism="SCRAM-SHA-512"):
        """Return the settings with which `user` connects to the SASL listener."""
        return [f"kafka.ca_file={self.ca_file}", *self.get_login_settings(user, mechanism)]

    def get_worker_settings(self, app):
        """Return the settings of a worker of `app` with two shards, which connects to the SASL listener as ann."""
        return [f"app_id={app.id}", "shards=2", *self.get_tls_login_settings("ann")]

    def create_cluster(self, listener, *settings):
        return create_cluster(self.get_address(listener), *settings)

    def set_password(self, user, password=PASSWORD):
        for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
            credential_info = admin.ScramCredentialInfo(mechanism, 4096)
            upsertion = admin.UserScramCredentialUpsertion(user, credential_info, password.encode())
            self.admin.alter_user_scram_credentials([upsertion])[user].result()
        self.wait_for_metadata()

    def grant_operations(self, user, resource_type, names, *operations):
        operations = [operation.replace("Configs", "_Configs").upper() for operation in operations]
        bindings = [
            admin.AclBinding(resource_type, name, "LITERAL", f"User:{user}", "*", operation, "ALLOW")
            for name in names
            for operation in operations
        ]
        for future in self.admin.create_acls(bindings).values():
            future.result()
        self.wait_for_metadata()

    def grant_worker_permissions(self, app, omitted_resource_type=None):
        """Grant ann the worker permissions that docs/security.md lists, but only Describe on one resource type."""
        for resource_type, names, operations in [
            ("TOPIC", [f"{app.id}.{name}" for name in EVENT_KINDS], ["Read"]),
            ("TOPIC", [f"{app.id}.{name}" for name in ("journal", *OUTPUTS)], ["Read", "Write", "DescribeConfigs"]),
            ("TOPIC", [f"{app.id}.dead-letters"], ["Write"]),
            ("GROUP", [app.id], ["Read"]),
            ("TRANSACTIONAL_ID", [f"{app.id}.shard-0", f"{app.id}.shard-1"], ["Write"]),
        ]:
            granted_operations = ["Describe"] if resource_type == omitted_resource_type else operations
            self.grant_operations("ann", resource_type, names, *granted_operations)

    def apply_fix_commands(self, commands):
        """Do what Kafka's own tools would do for the `commands` that `doctor` prints."""
        new_topics = []
        futures = []
        for command in commands:
            tool, *arguments = shlex.split(command)
            options = defaultdict(list)
            for option, value in pairwise(arguments):
                if option.startswith("--"):
                    options[option.removeprefix("--")].append(value)
            if tool == "kafka-acls.sh":
                user = options["allow-principal"][0].removeprefix("User:")
                for resource in options.keys() & {"topic", "group", "transactional-id"}:
                    resource_type = resource.replace("-", "_").upper()
                    self.grant_operations(user, resource_type, options[resource], *options["operation"])
            elif tool == "kafka-configs.sh":
                entries = [
                    admin.ConfigEntry(*assignment.split("="), incremental_operation=admin.AlterConfigOpType.SET)
                    for assignment in options["add-config"][0].split(",")
                ]
                resource = admin.ConfigResource("topic", options["entity-name"][0], incremental_configs=entries)
                futures += self.admin.incremental_alter_configs([resource]).values()
            elif "--alter" in arguments:
                new_partitions = admin.NewPartitions(options["topic"][0], int(options["partitions"][0]))
                futures += self.admin.create_partitions([new_partitions]).values()
            else:
                counts = (int(options["partitions"][0]), int(options["replication-factor"][0]))
                config = dict(assignment.split("=") for assignment in options["config"])
                new_topics.append(admin.NewTopic(options["topic"][0], *counts, config=config))
        if new_topics:
            futures += self.admin.create_topics(new_topics).values()
        for future in futures:
            future.result()
        self.wait_for_metadata()

    def wait_for_metadata(self):
        """Wait until the broker has applied all earlier changes, which precede a new topic in the controller's log."""
        name = f"{MARKER_TOPIC_PREFIX}{time.time_ns()}"
        self.admin.create_topics([admin.NewTopic(name, 1)])[name].result()
        wait_until(lambda: name in self.admin.list_topics().topics)

    def build_broker_config(self):
        listeners = {name: f"{name}://{self.get_address(name)}" for name in PROTOCOLS_BY_LISTENER}
        # The certificate is valid only for 127.0.0.1.
        advertised_listeners = listeners | {"WRONG_HOST": f"WRONG_HOST://localhost:{self.ports['WRONG_HOST']}"}
        certificate = self.authority.issue_cert("127.0.0.1")
        keystore = (
            encode_private_key(certificate, serialization.NoEncryption()) + certificate.cert_chain_pems[0].bytes()
        )
        format_login_module = "org.apache.kafka.common.security.{}LoginModule required {};".format
        scram_module = format_login_module("scram.Scram", "")
        return {
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(advertised_listeners.values()),
            "listener.security.protocol.map": ",".join(map(":".join, PROTOCOLS_BY_LISTENER.items())),
            "controller.quorum.voters": f"1@{self.get_address('CONTROLLER')}",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "auto.create.topics.enable": "true",
            "group.max.session.timeout.ms": "100000",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(self.write_file("broker.pem", keystore)),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": str(self.ca_file),
            "listener.name.mutual_tls.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl.plain.sasl.jaas.config": format_login_module("plain.Plain", f'user_ann="{PASSWORD}"'),
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram_module,
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram_module,
            "listener.name.sasl.oauthbearer.sasl.jaas.config": format_login_module(
                "oauthbearer.OAuthBearer", 'unsecuredLoginStringClaim_sub="broker"'
            ),
            "listener.name.unencrypted_sasl.scram-sha-512.connections.max.reauth.ms": "2000",
            "listener.name.unencrypted_sasl.sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.unencrypted_sasl.scram-sha-512.sasl.jaas.config": scram_module,
        }


@contextmanager
def run_secure_cluster(directory):
    """Yield a running `SecureCluster`, on which the user ann has the password `PASSWORD` and no permissions."""
    cluster = SecureCluster(directory)
    with run_local_broker(directory / "kafka", cluster.ports["PLAINTEXT"], cluster.build_broker_config()) as broker:
        cluster.admin = admin.AdminClient({"bootstrap.servers": broker.address, "log_level": 0})
        cluster.set_password("ann")
        yield cluster
