"""The contract suite: what every domain must do. Each test runs once for each registered domain."""

import pytest

from support.events import DOMAINS
from support.scenarios import SIMULATED, build_scenario

# In-process checks are cheap enough for many seeds. Those that start a process get one of each kind.
MANY_SEEDS = (SIMULATED, *range(4))
FEW_SEEDS = (SIMULATED, 0)


@pytest.fixture(params=DOMAINS)
def domain_name(request):
    return request.param


@pytest.fixture(params=MANY_SEEDS)
def scenario(domain_name, request):
    return build_scenario(domain_name, request.param)


@pytest.fixture(params=FEW_SEEDS)
def sampled_scenario(domain_name, request):
    return build_scenario(domain_name, request.param)
