"""Finding Java, and the cache of downloaded programs. These tests download nothing."""

import re
import sys
from pathlib import Path

import pytest

from marketrank.streams.kafka.admin import program_cache
from marketrank.streams.kafka.admin.program_cache import BrokerError


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def fail_download(directory):
    (directory / "partial.jar").touch()
    raise ConnectionError("connection reset")


def complete_download(directory):
    (directory / "complete.jar").touch()


def test_a_missing_optional_dependency_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "jgo.maven", None)
    with pytest.raises(BrokerError, match=re.escape('pip install ".[broker]"')):
        program_cache.fetch_kafka_classpath()


def test_a_failed_download_is_discarded_and_repeated(monkeypatch):
    monkeypatch.setattr(program_cache, "_download_jars", fail_download)
    with pytest.raises(BrokerError, match=r"Could not download kafka.*connection reset"):
        program_cache.fetch_kafka_classpath()
    monkeypatch.setattr(program_cache, "_download_jars", complete_download)
    jar_directory = Path(program_cache.fetch_kafka_classpath()).parent
    assert [path.name for path in jar_directory.iterdir()] == ["complete.jar"]


def test_a_completed_download_is_not_repeated(monkeypatch):
    monkeypatch.setattr(program_cache, "_download_jars", complete_download)
    classpath = program_cache.fetch_kafka_classpath()
    monkeypatch.setattr(program_cache, "_download_jars", fail_download)
    assert program_cache.fetch_kafka_classpath() == classpath


@pytest.mark.parametrize(("version", "is_usable"), [("1.8.0_392", False), ("21.0.2", False), ("25.0.1", True)])
def test_the_installed_java_is_used_from_version_25(tmp_path, monkeypatch, version, is_usable):
    installed_java = tmp_path / "java"
    installed_java.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
    installed_java.chmod(0o755)
    downloaded_java = tmp_path / "downloaded"
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(program_cache, "fetch_conda_program", lambda package, program: downloaded_java)
    assert program_cache.find_java() == (installed_java if is_usable else downloaded_java)
