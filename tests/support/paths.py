"""Where the tests find files outside their own directory."""

from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
SUPPORT_DIRECTORY = Path(__file__).parent
FORMAT_1_FIXTURES = REPOSITORY_ROOT / "tests" / "upgrade" / "format-1"


def require_real_data(file_name):
    """Return the path of a public data set, or skip the test. The data sets are not shipped with the project."""
    path = REPOSITORY_ROOT.parent / "shared" / "data" / file_name
    if not path.exists():
        pytest.skip(f"{path} does not exist")
    return path
