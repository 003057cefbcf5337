"""Finds or downloads Java and Kafka's jars for the local broker, and the tools that test a deployment.

Each program is downloaded once, into `$XDG_CACHE_HOME/marketrank` (by default `~/.cache/marketrank`). After that, this
module does not use the network. Every function may block for a download, so call it outside an event loop.
"""

import asyncio
import fcntl
import logging
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

KAFKA_VERSION = "4.4.0"
MIN_JAVA_VERSION = 25
_MAVEN_ARTIFACTS = (f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.slf4j:slf4j-simple:1.7.36")

log = logging.getLogger(__name__)


class BrokerError(Exception):
    """The local broker cannot run. The message is meant for the user."""


def find_java() -> Path:
    """Return a Java of at least `MIN_JAVA_VERSION`, from `JAVA_HOME`, from `PATH`, or else from conda-forge."""
    java_home = os.environ.get("JAVA_HOME")
    for candidate in (java_home and Path(java_home, "bin", "java"), shutil.which("java")):
        if candidate and _get_java_version(Path(candidate)) >= MIN_JAVA_VERSION:
            return Path(candidate).absolute()
    return fetch_conda_program(f"openjdk >={MIN_JAVA_VERSION}", "java")


def fetch_conda_program(package: str, program: str) -> Path:
    """Return the path of `program` in the conda-forge `package`, which is a name with an optional version range."""

    def install_package(staging_directory: Path, final_directory: Path) -> None:
        asyncio.run(_install_conda_package(package, staging_directory, final_directory))

    path = _fetch_once(re.sub(r"[^\w.]+", "-", package), install_package) / "bin" / program
    if not path.is_file():
        raise BrokerError(f"The conda-forge package {package} has no program {program}: {path} does not exist.")
    return path


def fetch_debian_program(packages: Sequence[str], program: str) -> Path:
    """Return the path of `program` in the first of `packages` that apt has. It is unpacked, so no service starts."""

    def unpack_package(staging_directory: Path, _: Path) -> None:
        for package in packages:
            result = subprocess.run(["apt-get", "download", package], cwd=staging_directory, capture_output=True)
            if result.returncode == 0:
                [archive] = staging_directory.glob("*.deb")
                subprocess.run(["dpkg-deb", "--extract", archive, staging_directory], check=True)
                archive.unlink()
                return
        raise LookupError(f"apt could not fetch {' or '.join(packages)}; try apt-get update")

    return _fetch_once(f"debian-{program}", unpack_package) / "usr" / "bin" / program


def fetch_kafka_classpath() -> str:
    """Return the Java class path of the Kafka broker."""
    return str(
        _fetch_once(f"kafka-{KAFKA_VERSION}", lambda staging_directory, _: _download_jars(staging_directory)) / "*"
    )


def _get_java_version(path: Path) -> int:
    """Return the major version, or 0 if `path` does not run, like the placeholder on macOS."""
    try:
        banner = subprocess.run([path, "-version"], capture_output=True, timeout=30, check=True).stderr
    except OSError, subprocess.SubprocessError:
        return 0
    version = re.search(rb'version "(\d+)', banner)
    return int(version[1]) if version else 0


def _fetch_once(name: str, download: Callable[[Path, Path], None]) -> Path:
    """Return the cache directory `name`, and download it first if it is missing.

    `download(staging_directory, final_directory)` fills the staging directory, which is renamed once it is complete.
    """
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "marketrank"
    final_directory = cache_root / name
    staging_directory = cache_root / f"{name}.partial"
    if final_directory.is_dir():
        return final_directory
    try:
        cache_root.mkdir(parents=True, exist_ok=True)
        with (cache_root / f"{name}.lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            # Another process may have downloaded it while holding the lock.
            if not final_directory.is_dir():
                log.info("Downloading %s into %s", name, cache_root)
                shutil.rmtree(staging_directory, ignore_errors=True)
                staging_directory.mkdir()
                download(staging_directory, final_directory)
                staging_directory.rename(final_directory)
    except ImportError as error:
        raise BrokerError(
            f'The local broker needs the optional extra "broker" ({error}). '
            'In a clone of marketrank, run: pip install ".[broker]"'
        ) from error
    except Exception as error:  # Neither jgo's errors nor rattler's have a narrower common base.
        raise BrokerError(f"Could not download {name} into {cache_root}: {error}") from error
    return final_directory


def _download_jars(directory: Path) -> None:
    from jgo.maven import MavenContext

    # jgo writes downloads in place, so an interruption would leave a truncated jar in the user's Maven repository.
    with tempfile.TemporaryDirectory(dir=directory) as repository:
        maven = MavenContext(repo_cache=Path(repository), timeout=60)
        direct, transitive = maven.resolver.resolve([maven.create_dependency(name) for name in _MAVEN_ARTIFACTS])
        runtime_dependencies = [dependency for dependency in transitive if dependency.scope in ("compile", "runtime")]
        for dependency in [*direct, *runtime_dependencies]:
            jar = dependency.artifact.resolve()
            shutil.copyfile(jar, directory / jar.name)


async def _install_conda_package(package: str, staging_directory: Path, final_directory: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    with tempfile.TemporaryDirectory(dir=staging_directory) as downloads:
        gateway = Gateway(cache_dir=Path(downloads, "index"))
        records = await solve(["conda-forge"], [package], gateway=gateway, virtual_packages=VirtualPackage.detect())
        await install(
            records,
            staging_directory,
            cache_dir=Path(downloads, "packages"),
            alternative_target_prefix=final_directory,
            show_progress=False,
        )
