"""The event log, with and without row ids."""

import numpy as np
import pytest

from marketrank.models.columnar.event_log import EventLog
from marketrank.models.columnar.frame import ROW_ID

ROW_IDS = np.array([100, 101, 102])


def build_log(row_ids):
    """Return a log whose positions 1, 2 and 3 have events of the groups 0, 1 and 0."""
    event_log = EventLog([("ts", "i8"), (ROW_ID, "i8")])
    event_log.append_events(np.array([0, 1, 0]), row_id=row_ids, ts=np.array([10, 20, 30]))
    return event_log


def test_a_released_row_reports_its_id_once():
    event_log = build_log(ROW_IDS)
    event_log.release_rows(np.array([1]))
    event_log.release_rows(np.array([1, 3]))
    assert np.concatenate(event_log.released_row_ids).tolist() == [100, 102]


def test_a_log_without_row_ids_reports_none():
    event_log = build_log(None)
    event_log.release_rows(np.array([1]))
    assert event_log.released_row_ids == []


@pytest.mark.parametrize("row_ids", [ROW_IDS, None], ids=["with row ids", "without row ids"])
def test_a_released_row_is_counted_and_no_longer_scanned(row_ids):
    event_log = build_log(row_ids)
    event_log.release_rows(np.array([1]))
    [(groups, events)] = event_log.scan_events(event_log.groups.rows["head"], after_position=0)
    assert event_log.superseded_row_count == 1
    assert groups.tolist() == [0, 1]
    assert events["ts"].tolist() == [30, 20]
