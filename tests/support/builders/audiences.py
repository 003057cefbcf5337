"""Ad events and displays of users in known groups, for the audits."""

import random

from support.builders.ad_campaigns import make_shop_event
from support.builders.displays import make_display
from support.events import START_MS


def make_alternating_groups(user_count):
    """Return groups in which the users u0, u2, … are `f` and the others `m`."""
    return {f"u{user}": {"sex": "fm"[user % 2]} for user in range(user_count)}


def generate_proxy_campaign(user_count=1200):
    """Give each user a click on two of three line items. Only the level `b` of `shelf` converts well.

    Nine of ten `m` users of `make_alternating_groups` have that level, and one of ten `f` users.
    """
    rng = random.Random(1)
    events = []
    for user in range(user_count):
        level = "ab"[user % 2 ^ (user % 20 < 2)]
        for item in (user % 3, (user + 1) % 3):
            scope = {"advertiser_id": f"a{item % 2}", "line_item_id": f"l{item}"}
            events.append(make_shop_event(user, "click", features={"shelf": level}, **scope))
            if rng.random() < (0.4 if level == "b" else 0.05):
                events.append(make_shop_event(user, "conversion", **scope))
    return events


def make_user_displays(user, counts_by_item, **fields):
    """Return displays to the user `u{user}`, as many of each item as `counts_by_item` says."""
    return [
        make_display(item_id, False, ts=START_MS + index, user_id=f"u{user}", **fields)
        for item_id, count in counts_by_item.items()
        for index in range(count)
    ]


def make_job_displays(**fields):
    """Show `executive` to 99 of 100 `m` users and 1 of 100 `f` users, and `assistant` to the others."""
    item_ids = [("assistant", "executive")[user % 2 ^ (user < 2)] for user in range(200)]
    return [row for user, item_id in enumerate(item_ids) for row in make_user_displays(user, {item_id: 1}, **fields)]


def index_groups(selection, field):
    """Return `field` of each group in the first comparison of `selection`, by its values joined by "/" or None."""
    return {
        row["group"] and "/".join(row["group"].values()): row[field] for row in selection["comparisons"][0]["groups"]
    }
