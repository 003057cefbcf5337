"""The inputs of the contract suite in tests/contract, for each domain.

A domain needs nothing here: by default its case is a run of its simulator. A module named after the domain replaces
that with harder input, by defining a `CASE`.
"""

import importlib
import importlib.util
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from marketrank.streams.inputs.json_encoding import encode_simulated_events

from support.events import DOMAINS

SIMULATED_EVENT_COUNT = 1500


@dataclass(frozen=True)
class FairnessCase:
    """Connects a domain whose models read features to tests/contract/test_fairness.py."""

    build_events: Callable
    """Takes a scope's name and a (features, responded) pair for each person, and returns a list of events."""
    list_used_features: Callable
    """Takes the scope's name, those events, and some feature dicts to request choices for.

    Returns the set of features that reach a rule, a model or a choice under the default settings, and the record's
    `exclusions` as dicts.
    """


@dataclass(frozen=True)
class DomainCase:
    generate_events: Callable
    """Takes a `random.Random`, and returns lists of dicts by topic, in which ties, duplicates and corrections collide.

    Every event needs an identity, because sending an anonymous one twice means two events. It returns no erasures.
    """
    settings: tuple[str, ...] = ()
    """`key=value` assignments, such as a window that makes some of the events expire."""
    compute_library_records: Callable | None = None
    """Takes events by topic, and returns the library's records by output name, under the same settings."""
    fairness: FairnessCase | None = None
    """Required if the domain's events have `features`."""


def load_domain_case(domain_name):
    module_name = f"{__name__}.{domain_name}"
    if importlib.util.find_spec(module_name):
        return importlib.import_module(module_name).CASE
    return DomainCase(partial(simulate_events, domain_name))


def simulate_events(domain_name, rng: random.Random, event_count=SIMULATED_EVENT_COUNT):
    """Return events of the domain's simulator, as lists of dicts by topic."""
    simulated = encode_simulated_events(DOMAINS[domain_name], event_count, rng.randrange(1000))
    return {kind.topic: [json.loads(line) for line in lines] for kind, lines in simulated}
