"""Finds the sections of the settings in which a deployment's workers differ."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping

log = logging.getLogger(__name__)

SettingsDrift = dict[str, dict[str, list[str]]]
"""For each section that differs: the workers or shards that have each hash."""


def find_drift(hashes_by_holder: Iterable[tuple[str, Mapping[str, str]]]) -> SettingsDrift:
    """Compare the settings hashes of workers or shards. A domain that one of them does not run counts as `off`.

    >>> find_drift([("a", {"ads": "1", "bids": "3"}), ("b", {"ads": "2", "bids": "3"})])
    {'ads': {'1': ['a'], '2': ['b']}}
    """
    entries = sorted(hashes_by_holder, key=lambda entry: entry[0])
    drift = {}
    for section in sorted({section for _, hashes in entries for section in hashes}):
        holders = defaultdict[str, list[str]](list)
        for holder, hashes in entries:
            holders[hashes.get(section, "off")].append(holder)
        if len(holders) > 1:
            drift[section] = dict(holders)
    return drift


def log_drift_changes(previous: SettingsDrift, current: SettingsDrift) -> None:
    """Log one line when a section starts to differ, and one when it no longer does."""
    for section in sorted(current.keys() - previous.keys()):
        holders = "; ".join(f"{digest} on {', '.join(names)}" for digest, names in current[section].items())
        log.warning("the settings of %s differ between workers, so outputs depend on the worker: %s", section, holders)
    for section in sorted(previous.keys() - current.keys()):
        log.info("the settings of %s are the same on all workers again", section)
