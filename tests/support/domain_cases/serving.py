"""The serving domain's input to the contract suite."""

import random
import warnings

from pytest import approx

from marketrank.models import OutsideWindowWarning, PlacementSettings, Serving, ServingSettings
from marketrank.models.serving.screening.term_summary import split_term

from support.builders.displays import make_display
from support.domain_cases import DomainCase, FairnessCase
from support.events import DAY_MS, START_MS

PLACEMENTS = ("default", "clusters", "é")
"""The users of the first two have memberships, and those of the last have free features, some barred."""
WINDOW_DAYS = 9
ASSIGNMENTS = (
    f"serving.window_days={WINDOW_DAYS}",
    "serving.max_terms=5",
    "serving.placements.clusters.scheme=literal",
)
LIBRARY_SETTINGS = ServingSettings(
    window_days=WINDOW_DAYS, max_terms=5, placements={"clusters": PlacementSettings(scheme="literal")}
)


def generate_displays(rng, count):
    """Return 12 days of displays with ties, later clicks, conflicting records and more terms than are read.

    Some are anonymous: they have neither a `user_id` nor an `event_id`.
    """
    displays = []
    for placement in rng.choices(PLACEMENTS, k=count):
        if placement == "é":
            features = {"visits": rng.randrange(9) / 7, "os": rng.choice("éabcdef"), "g": rng.choice("MF")}
            features["audience"] = "pregnant" if rng.random() < 0.004 else "new"
            item_features = rng.choice([None, {"topic": rng.choice("xy")}])
        else:
            features = {"u": rng.choice([[1, 0], [0.05, 0.95], [0.3, 0.7]])}
            item_features = None
        displays.append(
            make_display(
                rng.choice(["a", "B", "ž", 7]),
                rng.random() < 0.3,
                ts=START_MS + rng.randrange(12) * DAY_MS + rng.choice([0, 1, 400_000]),
                placement=placement,
                user_id=rng.choice([None, "u1", "u2", "u3", "u4"]),
                event_id=rng.choice([None, rng.randrange(count // 3)]),
                propensity=rng.choice([None, 0.25, 1 / 3]),
                features=rng.choice([None, features, features]),
                item_features=item_features,
            )
        )
    return displays


def generate_events(rng):
    displays = generate_displays(rng, rng.choice([40, 1400, 4500]))
    return {"displays": [display for display in displays if display["user_id"] or display["event_id"] is not None]}


def compute_library_records(events_by_topic):
    with warnings.catch_warnings(action="ignore", category=OutsideWindowWarning):
        serving = Serving(events_by_topic["displays"], settings=LIBRARY_SETTINGS)
    return {
        "item-scores": [item | {"ctr": approx(item["ctr"], rel=1e-5)} for item in serving.items()],
        "click-models": [{"placement": name, "model": "logit"} | serving.logit(name) for name in serving.placements],
    }


def build_planted_displays(placement, people):
    """Show each person one of two items. Item `a` is clicked if they responded, and item `b` by one in five."""
    rng = random.Random(0)
    displays = []
    for index, (features, has_responded) in enumerate(people):
        item_id = rng.choice("ab")
        is_clicked = has_responded if item_id == "a" else rng.random() < 0.2
        displays.append(make_display(item_id, is_clicked, placement=placement, event_id=index, features=features))
    return displays


def list_used_features(placement, displays, profiles):
    """Return the features that the click model reads or whose removal changes a scheme's scores, and the exclusions."""
    used_features = set()
    for scheme in ("bayes", "literal", "logit"):
        serving = Serving(displays, settings=ServingSettings(scheme=scheme))
        for profile in profiles:
            candidates = serving.choose(["a", "b"], profile, placement=placement).candidates
            for name in profile.keys() - used_features:
                other_features = {key: value for key, value in profile.items() if key != name}
                if serving.choose(["a", "b"], other_features, placement=placement).candidates != candidates:
                    used_features.add(name)
    logit = serving.logit(placement)
    return used_features | {split_term(term)[0] for term in logit["user_encoding"]["terms"]}, logit["exclusions"]


CASE = DomainCase(
    generate_events, ASSIGNMENTS, compute_library_records, FairnessCase(build_planted_displays, list_used_features)
)
