"""Static checks of the deployment files, as Compose and kustomize resolve them. test_compose_stack.py runs them."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from marketrank.streams.kafka.admin.program_cache import KAFKA_VERSION

from support.embedded import build_settings
from support.local_stack import (
    build_kubernetes_manifests,
    get_manifest,
    get_pod_spec,
    list_manifests,
    load_compose_services,
)
from support.monitoring import DEPLOY_DIRECTORY
from support.paths import REPOSITORY_ROOT

WORKER_SERVICES = ("worker", "worker-2")
DOCKERFILE_TEXT = (DEPLOY_DIRECTORY / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def services():
    return load_compose_services()


@pytest.fixture(scope="module")
def manifests():
    return build_kubernetes_manifests()


def get_option_value(service, option):
    return service["command"][service["command"].index(option) + 1]


def get_mount_sources(service):
    return {mount["target"]: mount["source"] for mount in service["volumes"]}


def test_every_published_port_is_unique_and_bound_to_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.get("host_ip") for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)


def test_each_worker_is_scraped_and_advertised_at_its_service_name_and_port(services):
    [scrape_config] = yaml.safe_load((DEPLOY_DIRECTORY / "prometheus.yml").read_text())["scrape_configs"]
    addresses = [f"{name}:{get_option_value(services[name], '--port')}" for name in WORKER_SERVICES]
    assert scrape_config["static_configs"] == [{"targets": addresses}]
    for name, address in zip(WORKER_SERVICES, addresses, strict=True):
        assert services[name]["environment"]["MARKETRANK_WEB_ADVERTISE"] == f"http://{address}"
        assert [f"{name}:{port['target']}" for port in services[name]["ports"]] == [address]


def test_the_kafka_image_has_the_version_that_the_tests_run(services):
    assert services["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


def test_kafka_and_each_worker_store_their_data_on_a_separate_volume(services):
    data_directories = {name: get_option_value(services[name], "--state") for name in WORKER_SERVICES}
    data_directories["kafka"] = services["kafka"]["environment"]["KAFKA_LOG_DIRS"]
    for name, data_directory in data_directories.items():
        assert get_mount_sources(services[name])[data_directory] == name


def test_there_is_no_default_token(services, manifests):
    assert [services[name]["environment"]["MARKETRANK_WEB_TOKEN"] for name in WORKER_SERVICES] == ["", ""]
    assert list_manifests(manifests, "Secret") == []


def test_grafana_is_provisioned_with_the_dashboard_and_prometheus(services):
    mount_sources = get_mount_sources(services["grafana"])
    provisioning_directory = Path(mount_sources["/etc/grafana/provisioning"])
    [provider] = yaml.safe_load((provisioning_directory / "dashboards/marketrank.yml").read_text())["providers"]
    [data_source] = yaml.safe_load((provisioning_directory / "datasources/prometheus.yml").read_text())["datasources"]
    home_dashboard = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert str(home_dashboard.parent) == provider["options"]["path"]
    assert Path(mount_sources[str(home_dashboard.parent)], home_dashboard.name).is_file()
    assert data_source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"


def test_the_build_context_includes_every_package_directory_and_the_entry_point():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())
    required_paths = [*project["tool"]["setuptools"]["package-dir"].values(), "deploy/entrypoint"]
    assert {f"!{path}" for path in required_paths} <= set((REPOSITORY_ROOT / ".dockerignore").read_text().splitlines())


def test_the_entry_point_copies_the_kernels_and_execs_the_command(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "kernels/models").mkdir(parents=True)
    (tmp_path / "kernels/models/mix.nbi").write_text("compiled")
    entry_point = shutil.copy(DEPLOY_DIRECTORY / "entrypoint", tmp_path / "bin")
    cache_directory = tmp_path / "tmp/numba"
    command = [entry_point, "sh", "-c", 'cat "$0/models/mix.nbi"; echo " $$"', cache_directory]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    for container_state in ("new", "restarted"):
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        assert process.communicate()[0] == f"compiled {process.pid}\n", container_state


def test_the_headless_service_resolves_pods_that_are_not_ready(manifests):
    specs_by_name = {service["metadata"]["name"]: service["spec"] for service in list_manifests(manifests, "Service")}
    headless_spec = specs_by_name[get_manifest(manifests, "StatefulSet")["spec"]["serviceName"]]
    assert (headless_spec["clusterIP"], headless_spec["publishNotReadyAddresses"]) == ("None", True)


def test_the_services_and_the_disruption_budget_select_the_pods(manifests):
    selectors = [service["spec"]["selector"] for service in list_manifests(manifests, "Service")]
    selectors.append(get_manifest(manifests, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"])
    pod_labels = get_manifest(manifests, "StatefulSet")["spec"]["template"]["metadata"]["labels"]
    assert selectors == [pod_labels] * 3


def test_the_liveness_probe_leaves_outages_and_stalls_to_the_watchdog(manifests):
    probe = get_pod_spec(manifests)["containers"][0]["livenessProbe"]
    assert probe["httpGet"]["path"] not in ("/healthz", "/readyz")
    assert probe["periodSeconds"] * probe["failureThreshold"] > 1.5 * build_settings().watchdog_seconds


def test_service_links_do_not_inject_marketrank_variables(manifests):
    assert get_pod_spec(manifests)["enableServiceLinks"] is False


def test_the_pod_runs_the_entry_point_as_the_images_user(manifests):
    pod_spec = get_pod_spec(manifests)
    security_context = pod_spec["securityContext"]
    assert f"USER {security_context['runAsUser']}:{security_context['fsGroup']}\n" in DOCKERFILE_TEXT
    assert "command" not in pod_spec["containers"][0]


def test_the_pod_can_write_only_to_its_state_and_its_kernel_cache(manifests):
    [container] = get_pod_spec(manifests)["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    writable_paths = {
        mount["name"]: Path(mount["mountPath"]) for mount in container["volumeMounts"] if "readOnly" not in mount
    }
    [state_option] = [argument for argument in container["args"] if argument.startswith("--state=")]
    state_directory = Path(state_option.removeprefix("--state="))
    cache_directory = Path(re.findall(r"NUMBA_CACHE_DIR=(\S+)", DOCKERFILE_TEXT)[-1])
    claim_name = get_manifest(manifests, "StatefulSet")["spec"]["volumeClaimTemplates"][0]["metadata"]["name"]
    assert writable_paths == {claim_name: state_directory.parent, "tmp": cache_directory.parent}


def test_the_kustomize_overlay_in_the_manual_builds(tmp_path):
    shutil.copytree(DEPLOY_DIRECTORY / "kubernetes", tmp_path / "deploy/kubernetes")
    overlay_directory = tmp_path / "production"
    overlay_directory.mkdir()
    (overlay_directory / "marketrank.toml").write_text("shards = 8\n")
    manual_text = (REPOSITORY_ROOT / "docs/deployment.md").read_text()
    (overlay_directory / "kustomization.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual_text, re.DOTALL)[1])

    manifests = build_kubernetes_manifests(overlay_directory)

    config_map = get_manifest(manifests, "ConfigMap")
    pod_spec = get_pod_spec(manifests)
    assert config_map["data"] == {"brokers": "kafka-1:9093,kafka-2:9093", "marketrank.toml": "shards = 8\n"}
    assert pod_spec["volumes"][0]["configMap"]["name"] == config_map["metadata"]["name"]
    assert pod_spec["containers"][0]["image"] == "registry.example.com/marketrank:0.2.0"
    assert get_manifest(manifests, "StatefulSet")["spec"]["replicas"] == 4
