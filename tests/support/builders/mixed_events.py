"""Events of several domains and scopes together, for the tests of export and purge."""

import random

from support.builders.event_generators import (
    generate_ad_events,
    generate_applications,
    generate_erasures,
    generate_reviews,
)


def generate_mixed_events(seed):
    """Return labor events, 60 days of ad events, and erasures, by topic."""
    rng = random.Random(seed)
    return {
        "applications": generate_applications(rng, 400),
        "reviews": generate_reviews(rng, 100),
        "ad-events": generate_ad_events(rng, 3000, users=200, days=60),
        "erasures": generate_erasures(rng, 6),
    }
