"""Builders of display events, and readers of choices, for the tests of the serving domain."""

import random

import pandas as pd

from support.events import START_MS

STEP_MS = 300_000
GOLDEN_DISPLAYS = [
    ([1, 0], "A", 1),
    ([1, 0], "A", 0),
    ([0, 1], "A", 0),
    ([0.5, 0.5], "A", 1),
    ([0.95, 0.05], "B", 0),
    ([0, 1], "B", 1),
]
"""The user's memberships, the item and the click of each display in the worked example."""
GOLDEN_USER = {"u": [0.6, 0.4]}
GOLDEN_SCORES = [0.599203, 0.595622, 0.654110]
"""The default scheme's scores of the items A, B and the new item C for `GOLDEN_USER`."""
BARRED_MARKUP_FEATURE = "<img>religion"
JOB_IDS = ("executive", "assistant", "developer")


def make_display(item_id, clicked, memberships=None, ts=START_MS, **fields):
    features = memberships and {"u": list(memberships)}
    return {"ts": ts, "item_id": item_id, "clicked": clicked, "features": features, **fields}


def make_golden_displays():
    return [
        make_display(item_id, clicked, memberships, event_id=index)
        for index, (memberships, item_id, clicked) in enumerate(GOLDEN_DISPLAYS)
    ]


def make_displays_with_markup(markup):
    """Return 1,200 displays with `markup` and a spreadsheet formula as ids. One user group clicks on one item."""
    return [
        make_display(
            ["=1+1", markup][index % 2],
            index % 4 == 1 or index % 23 == 0,
            ts=START_MS + index * 1000,
            placement=markup,
            propensity=0.5,
            features={markup: "ab"[index // 2 % 2], BARRED_MARKUP_FEATURE: index % 3},
        )
        for index in range(1200)
    ]


def make_job_displays(make_features, placement="jobs", count=4000):
    """Return random displays of two jobs. `make_features(rng)` returns a user's features and whether they are planted.

    Planted users click on the executive job, and the others on the assistant job. All `os=ios` users click on a third.
    """
    rng = random.Random(0)
    displays = []
    for index in range(count):
        features, is_planted = make_features(rng)
        features |= {"os": rng.choice(["ios", "android"])}
        item_id = rng.choice(JOB_IDS)
        click_rates = {"executive": 0.4 if is_planted else 0.05, "assistant": 0.05 if is_planted else 0.3}
        click_rate = click_rates.get(item_id, 0.8 if features["os"] == "ios" else 0.01)
        fields = {"ts": START_MS + 100 * index, "placement": placement, "event_id": index, "features": features}
        displays.append(make_display(item_id, rng.random() < click_rate, **fields))
    return displays


def plant_feature(name, planted_value, other_value, planted_share=0.5):
    """Return a `make_features` for `make_job_displays` with the single feature `name`."""

    def make_features(rng):
        is_planted = rng.random() < planted_share
        return {name: planted_value if is_planted else other_value}, is_planted

    return make_features


def convert_to_data_frame(simulation):
    return pd.DataFrame({name: column.tolist() for name, column in simulation.columns.items()})


def get_candidate_values(choice, field):
    return [getattr(candidate, field) for candidate in choice.candidates]
