"""Runs the Compose services and the Kubernetes worker as local processes, with their own commands and settings.

Only addresses and paths are substituted: each address by a free loopback port, and each mount by a local directory.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import yaml

from marketrank.streams.kafka.admin.local_broker import run_local_broker
from marketrank.streams.kafka.admin.program_cache import fetch_conda_program

from support.monitoring import DEPLOY_DIRECTORY
from support.paths import REPOSITORY_ROOT
from support.server_process import find_free_port
from support.waiting import wait_until

CONTAINER_ADDRESSES = ("kafka:9092", "kafka:19092", "worker:8066", "worker-2:8066", "prometheus:9090", "pod:8066")
RESPONSE_TIMEOUT_SECONDS = 240


def load_compose_services(**environment):
    """Return the services as `docker compose config` resolves them, with only the variables in `environment`."""
    program = fetch_conda_program("docker-compose", "docker-compose")
    command = [program, "--env-file", os.devnull, "config", "--format=json"]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def build_kubernetes_manifests(directory=DEPLOY_DIRECTORY / "kubernetes"):
    """Return the output of `kustomize build directory`."""
    command = [fetch_conda_program("kustomize", "kustomize"), "build", directory]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return list(yaml.safe_load_all(result.stdout))


def list_manifests(manifests, kind):
    return [manifest for manifest in manifests if manifest["kind"] == kind]


def get_manifest(manifests, kind):
    """Return the only manifest of `kind`."""
    [manifest] = list_manifests(manifests, kind)
    return manifest


def get_pod_spec(manifests):
    return get_manifest(manifests, "StatefulSet")["spec"]["template"]["spec"]


def _replace_all(text, replacements):
    """Apply all `replacements` in one scan of `text`, preferring the longest match."""
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(pattern, lambda match: str(replacements[match[0]]), text)


def _resolve_container_environment(container, config_maps, secrets):
    environment = {}
    for variable in container["env"]:
        value = variable.get("value")
        for reference_type, reference in variable.get("valueFrom", {}).items():
            objects = secrets if reference_type == "secretKeyRef" else config_maps
            value = objects[reference["name"]][reference["key"]]
        environment[variable["name"]] = value
    return environment


class LocalStack(ExitStack):
    """Starts processes under `directory`, and kills them at the end of its `with` block."""

    def __init__(self, directory, services):
        super().__init__()
        self.directory = directory
        self.services = services
        self.processes = {}
        self.http = self.enter_context(httpx.Client(timeout=60, trust_env=False))
        self.local_addresses = {address: f"127.0.0.1:{find_free_port()}" for address in CONTAINER_ADDRESSES}

    def start_kafka(self):
        """Start a broker with a setting for each `KAFKA_*` variable of the service, as the Kafka image does."""
        host_address = self.local_addresses["kafka:9092"]
        replacements = self.local_addresses | {
            "://:9092": f"://{host_address}",
            "127.0.0.1:9092": host_address,
            "://:19092": f"://{self.local_addresses['kafka:19092']}",
            "localhost:9093": f"127.0.0.1:{find_free_port()}",
            "/var/lib/kafka/data": "data",
        }
        broker_config = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): _replace_all(value, replacements)
            for name, value in self.services["kafka"]["environment"].items()
        }
        port = int(host_address.partition(":")[2])
        self.enter_context(run_local_broker(self.directory / "kafka", port, broker_config))

    def start_service(self, name):
        service = self.services[name]
        mounts = {mount["target"]: self.directory / mount["source"] for mount in service["volumes"]}
        return self.start_process(name, service["command"], service.get("environment", {}), mounts)

    def start_prometheus(self):
        """Start Prometheus with the files that Compose mounts, but with a scrape interval of one second."""
        config_directory = self.directory / "prometheus"
        config_directory.mkdir()
        for mount in self.services["prometheus"]["volumes"]:
            if mount["type"] == "bind":
                text = _replace_all(Path(mount["source"]).read_text(), self.local_addresses | {"15s": "1s"})
                (config_directory / Path(mount["target"]).relative_to("/etc/prometheus")).write_text(text)
        program = fetch_conda_program("prometheus", "prometheus")
        self.start_process("prometheus", [str(program), "--web.listen-address=prometheus:9090"])

    def start_pod(self, manifests, secrets):
        """Start the StatefulSet's container as the kubelet would. `secrets` has each Secret's data by its name."""
        pod_spec = get_pod_spec(manifests)
        [container] = pod_spec["containers"]
        config_maps = {
            manifest["metadata"]["name"]: manifest["data"] for manifest in list_manifests(manifests, "ConfigMap")
        }
        environment = _resolve_container_environment(container, config_maps, secrets)
        for volume in pod_spec["volumes"]:
            volume_directory = self.directory / "pod" / volume["name"]
            volume_directory.mkdir(parents=True)
            if "configMap" in volume:
                for file_name, text in config_maps[volume["configMap"]["name"]].items():
                    (volume_directory / file_name).write_text(text)
        mounts = {mount["mountPath"]: self.directory / "pod" / mount["name"] for mount in container["volumeMounts"]}
        command = [re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], word) for word in container["args"]]
        return self.start_process("pod", command, environment, mounts)

    def start_process(self, name, command, container_environment=(), mounts=()):
        """Start `command` with local addresses and paths. `mounts` maps a container's paths to local directories."""
        replacements = self.local_addresses | dict(mounts) | {"0.0.0.0": "127.0.0.1"}
        if local_address := self.local_addresses.get(f"{name}:8066"):
            replacements["8066"] = local_address.partition(":")[2]
        working_directory = self.directory / name
        working_directory.mkdir(exist_ok=True)
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        environment |= {key: _replace_all(value, replacements) for key, value in dict(container_environment).items()}
        arguments = [_replace_all(word, replacements) for word in command]
        with (self.directory / f"{name}.log").open("w") as log_file:
            process = subprocess.Popen(
                arguments, cwd=working_directory, env=environment, stdout=log_file, stderr=log_file
            )
        self.processes[name] = self.enter_context(process)
        self.callback(process.kill)
        return process

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def get_url(self, container_address, path):
        return f"http://{self.local_addresses[container_address]}{path}"

    def send_get(self, container_address, path, **request_options):
        return self.http.get(self.get_url(container_address, path), **request_options)

    def wait_for_response(self, container_address, path, condition=lambda _: True, **request_options):
        """Return the first response with status 200 that satisfies `condition`. Fails if any process fails first."""

        def try_request():
            for name, process in self.processes.items():
                assert not process.poll(), self.read_log(name)
            try:
                response = self.send_get(container_address, path, **request_options)
            except httpx.TransportError:
                return None
            return response if response.status_code == 200 and condition(response) else None

        return wait_until(try_request, RESPONSE_TIMEOUT_SECONDS)
