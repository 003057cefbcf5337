"""`marketrank --version`."""

import re
import subprocess
import sys
import tomllib

from support.commands import run_command
from support.paths import REPOSITORY_ROOT


def test_the_version_option_prints_the_project_version():
    version = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]["version"]
    result = run_command("--version")
    assert (result.returncode, result.stdout) == (0, f"marketrank {version}\n")


def test_the_version_option_imports_no_slow_library():
    command = [sys.executable, "-X", "importtime", "-m", "marketrank.cli", "--version"]
    import_log = subprocess.run(command, capture_output=True, text=True).stderr
    imported_packages = set(re.findall(r"\| +(\w+)$", import_log, re.MULTILINE))
    assert imported_packages & {"typer", "numpy", "numba", "aiokafka", "msgspec"} == {"typer"}
