"""The per-event logic of the ad job in docs/performance.md, shared by the Faust and Quix Streams peers.

Events and state are plain lists and dicts, because both frameworks serialize them as JSON.
"""

from datetime import datetime

MIN_COST = 0.001


def compact_event(event: dict) -> list:
    """Return [event id, seconds, line item id, is conversion, value or cost, features] for repartitioning."""
    is_conversion = event["type"] == "conversion"
    return [
        event["event_id"],
        datetime.fromisoformat(event["ts"]).timestamp(),
        event["line_item_id"],
        is_conversion,
        event["value" if is_conversion else "cost"],
        event["features"],
    ]


def update_user_state(user_state: dict | None, event: list) -> tuple[dict, float]:
    """Add a result of `compact_event` to `user_state`, unless it is a duplicate. Return the state and the user's score.

    The score is the sum, over the user's conversions, of the value divided by their cost on that line item.
    """
    *new_event, features = event
    user_state = user_state or {"features": features, "events": []}
    stored_events = user_state["events"]
    if all(stored_event[0] != new_event[0] for stored_event in stored_events):
        stored_events.append(new_event)
    score = 0.0
    for _, _, line_item_id, is_conversion, value in stored_events:
        if is_conversion:
            cost = sum(other[4] for other in stored_events if other[2] == line_item_id and not other[3])
            if cost:
                score += value / max(cost, MIN_COST)
    return user_state, score
