"""The examples in docstrings give the results that they show."""

import doctest
import importlib

import pytest

from support.paths import REPOSITORY_ROOT

MODULE_NAMES = sorted(
    ".".join(("marketrank", *path.relative_to(REPOSITORY_ROOT).with_suffix("").parts)).removesuffix(".__init__")
    for package in ("cli", "models", "state", "streams")
    for path in REPOSITORY_ROOT.glob(f"{package}/**/*.py")
    if ">>>" in path.read_text()
)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_the_examples_of_a_module_run(module_name):
    result = doctest.testmod(importlib.import_module(module_name))
    assert result.attempted > 0
    assert result.failed == 0
