"""Builds the command lines for Kafka's own tools that `doctor` prints for an administrator."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping

from aiokafka.admin import NewTopic

from ..client.cluster import Cluster
from ..client.credentials import Credentials
from .permissions import Permission


class FixCommandBuilder:
    """Builds shell commands that change the topics and ACLs of `cluster`."""

    def __init__(self, cluster: Cluster) -> None:
        credentials = cluster.connection_factory.credentials
        self.principal_name = _get_principal_name(credentials)
        """The user that ACLs must name, or None if the broker derives it from a token or a certificate."""
        self._connection_arguments = ["--bootstrap-server", cluster.brokers.replace(" ", "")]
        if credentials.protocol != "PLAINTEXT":
            self._connection_arguments += ["--command-config", "admin.properties"]

    def build_create_topic(self, topic: NewTopic) -> str:
        """Return the command that creates `topic` unless it exists."""
        arguments = ["--create", "--if-not-exists", "--topic", topic.name]
        arguments += ["--partitions", topic.num_partitions, "--replication-factor", topic.replication_factor]
        for key, value in topic.topic_configs.items():
            arguments += ["--config", f"{key}={value}"]
        return self._format_command("topics", *arguments)

    def build_add_partitions(self, topic: str, partition_count: int) -> str:
        """Return the command that grows `topic` to `partition_count` partitions."""
        return self._format_command("topics", "--alter", "--topic", topic, "--partitions", partition_count)

    def build_alter_configs(self, topic: str, configs: Mapping[str, object]) -> str:
        """Return the command that sets `configs` on `topic`."""
        assignments = ",".join(f"{key}={value}" for key, value in configs.items())
        entity_arguments = ["--entity-type", "topics", "--entity-name", topic]
        return self._format_command("configs", "--alter", *entity_arguments, "--add-config", assignments)

    def build_add_acls(self, permissions: Iterable[Permission]) -> list[str]:
        """Return the commands that grant `permissions`. Resources that need the same operations share a command."""
        operations_by_resource = defaultdict[tuple[str, str], list[str]](list)
        for resource, name, operation in permissions:
            operations_by_resource[f"--{resource}", name] += ["--operation", operation]
        resources_by_operations = defaultdict[tuple[str, ...], list[str]](list)
        for resource_arguments, operation_arguments in operations_by_resource.items():
            resources_by_operations[tuple(operation_arguments)] += resource_arguments
        principal_arguments = ["--add", "--allow-principal", f"User:{self.principal_name or 'NAME'}"]
        return [
            self._format_command("acls", *principal_arguments, *operation_arguments, *resource_arguments)
            for operation_arguments, resource_arguments in resources_by_operations.items()
        ]

    def _format_command(self, tool: str, *arguments: object) -> str:
        return shlex.join([f"kafka-{tool}.sh", *self._connection_arguments, *map(str, arguments)])


def _get_principal_name(credentials: Credentials) -> str | None:
    if credentials.mechanism == "OAUTHBEARER":
        return None
    if credentials.mechanism:
        return credentials.settings.username
    return None if credentials.settings.cert_file else "ANONYMOUS"
