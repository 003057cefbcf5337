"""A direct reading of which events the records of the topic `erasures` remove. It shares no code with marketrank.

An event's `ts` is in epoch milliseconds. That of an erasure may also be a date in UTC, as text.
"""

from datetime import date

from oracles.reference import DAY_MS

SCOPE_FIELDS = {
    "applications": "market",
    "reviews": "market",
    "ad-events": "category",
    "displays": "placement",
    "ratings": "catalog",
    "bids": "keyword",
}


def remove_erased_events(events_by_topic, erasures, cutoff_ms=-1):
    """Return the events of one domain that remain after `cutoff_ms`, by topic, with erased employers blanked."""
    job_start_times = {}
    for event in [*events_by_topic.get("applications", ()), *events_by_topic.get("reviews", ())]:
        job = _get_job(event)
        job_start_times[job] = min(event["ts"], job_start_times.get(job, event["ts"]))
    display_erasure_times = {}
    for event in events_by_topic.get("displays", ()):
        if _get_display(event) and event["ts"] <= _get_erased_until("displays", event, "user", erasures, True):
            display = _get_display(event)
            display_erasure_times[display] = min(event["ts"], display_erasure_times.get(display, event["ts"]))

    def is_removed(topic, event):
        if any(
            event["ts"] <= _get_erased_until(topic, event, subject, erasures)
            for subject in ("worker", "user", "bidder")
        ):
            return True
        if topic in ("applications", "reviews"):
            return job_start_times[_get_job(event)] <= _get_erased_until(topic, event, "worker", erasures, True)
        if topic == "displays" and _get_display(event) in display_erasure_times:
            until_ms = _get_erased_until(topic, event, "user", erasures, True)
            return not event.get("user_id") or display_erasure_times[_get_display(event)] <= until_ms
        return False

    def blank_employer(topic, event):
        is_erased = event["ts"] <= _get_erased_until(topic, event, "employer", erasures)
        return event | {"employer_id": None} if is_erased else event

    return {
        topic: [
            blank_employer(topic, event) for event in events if event["ts"] > cutoff_ms and not is_removed(topic, event)
        ]
        for topic, events in events_by_topic.items()
    }


def _get_job(event):
    return event.get("market") or "default", event["job_id"]


def _get_display(event):
    if event.get("event_id") is None:
        return None
    return event.get("placement") or "default", str(event["event_id"]), str(event["item_id"])


def _get_end_ms(erasure):
    if isinstance(erasure["ts"], str):
        return ((date.fromisoformat(erasure["ts"]) - date(1970, 1, 1)).days + 1) * DAY_MS - 1
    return erasure["ts"]


def _get_erased_until(topic, event, subject, erasures, only_linked=False):
    """Return the end of the latest erasure of the `subject` of `event` in the event's scope, or -1."""
    scope = event.get(SCOPE_FIELDS[topic]) or "default"
    end_times = [
        _get_end_ms(erasure)
        for erasure in erasures
        if erasure["subject"] == subject
        and erasure["id"] == event.get(f"{subject}_id")
        and erasure.get(SCOPE_FIELDS[topic], scope) == scope
        and (erasure.get("covers_linked_events", True) or not only_linked)
    ]
    return max(end_times, default=-1)
