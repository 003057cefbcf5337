"""Generates small sets of events in which ties, duplicates, corrections, refunds, voids and erasures collide."""

from support.events import DAY_MS, START_MS

ACTIONS = ["reject", "hide", "ignore", "shortlist", "interview", "hire", "applied", "retract"]


def generate_applications(rng, count, jobs=12, workers=9, days=6):
    return [
        {
            "ts": START_MS + rng.randrange(days * 2) * DAY_MS // 2,
            "market": rng.choice(["default", "é"]),
            "job_id": f"j{rng.randrange(jobs)}",
            "worker_id": rng.choice(["w", "W", "ž"]) + str(rng.randrange(workers // 3)),
            "action": rng.choice(ACTIONS),
            "employer_id": rng.choice([None, "e1", "e10", "e2"]),
            "skills": rng.choice([None, ["a"], ["a", "b"], ["é", "b"], []]),
            "worker_skills": rng.choice([None, None, None, ["a"], ["b", "é"], []]),
        }
        for _ in range(count)
    ]


def generate_reviews(rng, count):
    return [
        {field: event[field] for field in ("ts", "market", "job_id", "worker_id", "employer_id")}
        | {"stars": rng.choice([0, 1, 4.3, 5])}
        for event in generate_applications(rng, count, jobs=4, workers=12)
    ]


def generate_ad_events(rng, count, users=12, days=12):
    """Now and then another advertiser uses one of the line item ids l0 to l3. l4 and l5 never collide."""
    events = []
    for _ in range(count):
        kind = rng.choices(["impression", "click", "conversion", "void"], [8, 3, 4, 1])[0]
        item = rng.randrange(6)
        has_line_item = kind in ("impression", "click") or rng.random() < 0.5
        events.append(
            {
                "ts": START_MS + rng.randrange(days * 2) * DAY_MS // 2 + rng.choice([0, 0, 1]),
                "type": kind,
                "category": rng.choice(["cars", "books", "toys"]),
                "user_id": f"u{rng.randrange(users)}",
                "advertiser_id": f"a{item // 2 if rng.random() < 0.9 or item > 3 else rng.randrange(3)}",
                "line_item_id": f"l{item}" if has_line_item else None,
                "cost": rng.choice([None, 0, 0.0004, 0.25, 1]),
                "value": rng.choice([None, 0, 2.5, 40, 40, -1.5, -30]),
                "event_id": f"e{rng.randrange(4)}" if kind == "void" or rng.random() < 0.4 else None,
                "features": rng.choice([None, {"os": "ios"}, {"os": "mac"}]),
            }
        )
    return events


def generate_wide_clicks():
    """Three clicks on the line item `wide` in each of 24 categories, each sent twice."""
    fields = {"ts": START_MS, "type": "click", "advertiser_id": "a", "line_item_id": "wide"}
    return [fields | {"category": f"wide{n // 3}", "user_id": f"v{n}"} for n in range(72)] * 2


def generate_erasures(rng, count, days=12):
    subjects = [("worker", "w0"), ("worker", "ž1"), ("employer", "e1"), ("user", "u1"), ("user", "u2"), ("user", "w0")]
    return [
        {"ts": START_MS + rng.randrange(days) * DAY_MS, "subject": subject, "id": name}
        for subject, name in rng.choices(subjects, k=count)
    ]


def shuffle_into_batches(rng, events_by_topic, batch_count):
    """Return the events, a third of them twice, shuffled into up to `batch_count` (topic, events) batches a topic."""
    shuffled_batches = []
    for topic, events in events_by_topic.items():
        parts = [[] for _ in range(batch_count)]
        for event in events + rng.sample(events, len(events) // 3):
            rng.choice(parts).append(event)
        shuffled_batches += [(topic, rng.sample(part, len(part))) for part in parts if part]
    return rng.sample(shuffled_batches, len(shuffled_batches))
