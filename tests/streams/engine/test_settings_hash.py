"""A settings hash changes exactly when a setting can change the outputs of its section."""

import pytest

from marketrank.streams.domains import DOMAIN_NAMES, create_settings_loader
from marketrank.streams.engine.journal_header import reconcile_header
from marketrank.streams.engine.settings_hash import hash_model_settings, hash_sources

from support.embedded import build_settings
from support.events import REGISTRY

SOURCE_SETTINGS = ("sources.s.kind=ad-events", "sources.s.topics=external")


def compute_hashes(*assignments, stored_header=None):
    settings = build_settings(*assignments)
    header = reconcile_header(stored_header, settings, REGISTRY)
    return hash_model_settings(settings, header) | {"sources": hash_sources(settings)}


def list_changed_sections(old_hashes, new_hashes):
    return [section for section in old_hashes if old_hashes[section] != new_hashes[section]]


@pytest.mark.parametrize(
    "assignment",
    [
        "labor.hybrid_stars_weight=0.4",
        "ads.window_days=3",
        "ads.categories.cars.window_days=3",
        "ads.categories.cars.min_reach=9",
        "ads.protected_features=race",
        "ads.restricted=false",
        "ads.allowed_features=",
        "ads.categories.17.restricted=false",
        "ads.categories.cars.harmless_features=account_age",
        "serving.explore=0",
        "serving.placements.home.scheme=logit",
        "ratings.scale=1,5",
        "ratings.never_again=-1",
        "bids.interval_minutes=5",
    ],
)
def test_a_model_setting_changes_only_the_hash_of_its_domain(assignment):
    domain_name = assignment.partition(".")[0]
    assert list_changed_sections(compute_hashes(), compute_hashes(assignment)) == [domain_name]


def test_a_source_setting_changes_only_the_hash_of_the_sources():
    new_hashes = compute_hashes(*SOURCE_SETTINGS, "sources.s.units.cost=cents")
    assert list_changed_sections(compute_hashes(*SOURCE_SETTINGS), new_hashes) == ["sources"]


def test_explicit_defaults_change_no_hash():
    assignments = []
    for key, default in create_settings_loader().defaults.items():
        if key.partition(".")[0] in DOMAIN_NAMES and default not in (None, {}):
            # The order of a list's items must not affect the hash either.
            text = ",".join(reversed(default)) if isinstance(default, tuple) else default
            assignments.append(f"{key}={text}")
    assert assignments
    assert compute_hashes(*assignments) == compute_hashes()


@pytest.mark.parametrize(
    ("base_assignments", "assignment"),
    [
        ((), "ads.window_days=30"),
        ((), "ads.categories.cars.window_days=30"),
        ((), "serving.explore=0.02"),
        ((), "ratings.never_again=255"),
        (["ads.min_reach=9"], "ads.categories.cars.min_reach=9"),
        (["serving.scheme=literal"], "serving.explore=0"),
        (["ratings.scale=1,5"], "ratings.liked=4"),
        (SOURCE_SETTINGS, "sources.s.files=*.csv"),
        ((), "refresh_seconds=1"),
        ((), "shards=8"),
        ((), "app_id=other"),
        ((), "kafka.username=ann"),
        ((), "web.token=secret-secret-secret"),
    ],
)
def test_a_setting_without_effect_on_outputs_changes_no_hash(base_assignments, assignment):
    assert compute_hashes(*base_assignments, assignment) == compute_hashes(*base_assignments)


def test_an_unset_window_is_hashed_as_the_stored_window():
    stored_header = reconcile_header(None, build_settings("ads.window_days=90"), REGISTRY)
    assert compute_hashes(stored_header=stored_header) == compute_hashes("ads.window_days=90") != compute_hashes()
