"""The `demo` command."""

import re

import pytest

from support.commands import run_command


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def demo_output(working_directory):
    result = run_command("demo", cwd=working_directory)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_the_demo_prints_the_top_workers(demo_output):
    assert re.search(r"Top workers.*\n.*rating.*\n.*\d\.\d\d ", demo_output)


def test_the_demo_prints_target_segments_with_their_rule_and_lift(demo_output):
    assert re.search(r"^target +[a-z].*\d×", demo_output, re.MULTILINE)


def test_the_demo_leaves_no_file_in_the_working_directory(demo_output, working_directory):
    assert list(working_directory.iterdir()) == []
