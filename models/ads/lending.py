"""Cold start: falls back from an unknown id to its parent scope's record, without disclosing competitors' data."""

from collections.abc import Callable

from .segment_record import ScopeKey, ScopeRecord, SegmentEntry, clear_segments, replace_key

NOT_LENDABLE_REASON = "the category has too few advertisers to lend its rules without exposing one"


def look_up(
    get: Callable[[ScopeKey], ScopeRecord | None],
    category: str,
    advertiser_id: str | None = None,
    line_item_id: str | None = None,
) -> ScopeRecord | None:
    """Return the scope's record, or that of its nearest parent scope. Return None if the category has no record.

    `get` returns the published record of a (category, advertiser_id, line_item_id), or None. Without `advertiser_id`
    the result is the platform's own view, which must not be shown to an advertiser. Raises ValueError for a
    `line_item_id` without an `advertiser_id`.

    >>> look_up({("cars", "acme", None): {"source": "advertiser"}}.get, "cars", "acme", "new")
    {'source': 'advertiser', 'category': 'cars', 'advertiser_id': 'acme', 'line_item_id': 'new'}
    """
    if advertiser_id is None and line_item_id is not None:
        raise ValueError("advertiser_id: required with a line_item_id")
    key = category, advertiser_id, line_item_id
    if record := get(key) or get((category, advertiser_id, None)):
        return replace_key(record, key)
    if not (category_record := get((category, None, None))):
        return None
    if not category_record.get("lendable"):
        category_record = clear_segments(category_record) | {"horizon_hours": None, "reason": NOT_LENDABLE_REASON}
    return replace_key(redact_money(category_record), key)


def redact_money(record: ScopeRecord) -> ScopeRecord:
    """Return a copy of a category's `record` without any field or verdict that depends on costs or values."""
    return record | {"lendable": None, "segments": list(map(_redact_segment, record["segments"]))}


def _redact_segment(segment: SegmentEntry) -> SegmentEntry:
    return segment | {
        "verdict": "target" if segment["low_roi"] else segment["verdict"],
        "profitable_rate": None,
        "roi": None,
        "low_roi": False,
        "avoid": segment["avoid"] and segment["avoid"] | {"spend_saved": None},
    }
