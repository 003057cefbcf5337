"""Single events for the tests of the commands. Derive variants with `|`."""

from support.events import START_MS

HIRE = {"ts": START_MS, "job_id": "j", "worker_id": "first", "action": "hire"}
SECOND_HIRE = HIRE | {"worker_id": "second"}
REJECTION = HIRE | {"worker_id": "second", "action": "reject"}
INVALID_APPLICATION = HIRE | {"action": "won"}
CLICK = {"ts": START_MS, "type": "click", "user_id": "u", "advertiser_id": "a", "category": "c", "line_item_id": "l"}
BID = {"ts": START_MS, "keyword": "shoes", "bidder_id": "b", "bid": 1}
