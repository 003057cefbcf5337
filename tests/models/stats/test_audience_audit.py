"""Which gaps between a selection and its audience are flagged, and how unknown and small groups count."""

import numpy as np
import pandas as pd
import pytest

from marketrank.models import BadRecordError
from marketrank.models.columnar.id_interner import IdInterner
from marketrank.models.columnar.string_column import StringColumn
from marketrank.models.stats.audience_audit import AudienceAuditor

from support.builders.audiences import index_groups


def audit_selection(counts_by_group, is_exclusion=False, copy_count=1):
    """Audit one selection in `copy_count` scopes. `counts_by_group` is {values or None: (selected count, size)}."""
    keys = [key for key, (_, user_count) in counts_by_group.items() for _ in range(user_count)]
    is_selected = np.concatenate([np.arange(total) < selected for selected, total in counts_by_group.values()])
    auditor = AudienceAuditor({user: dict(zip("xy", key, strict=False)) for user, key in enumerate(keys) if key})
    user_ids = IdInterner()
    codes = user_ids.intern_ids(StringColumn.from_strings(list(map(str, range(len(keys))))))
    audits = [
        auditor.compare_selections(auditor.index_users(user_ids), codes, is_selected - 1, [is_exclusion])
        for _ in range(copy_count)
    ]
    auditor.flag_disparities()
    return audits[0][0]


@pytest.mark.parametrize(("selected_count", "is_flagged"), [(2370, True), (2430, False)])
def test_a_certain_gap_is_flagged_only_beyond_four_fifths(selected_count, is_flagged):
    audit = audit_selection({"f": (selected_count, 6000), "m": (3000, 6000)})
    assert index_groups(audit, "p_value")["f"] < 1e-20
    assert audit["flagged"] == is_flagged


@pytest.mark.parametrize("is_exclusion", [False, True])
def test_an_exclusion_is_also_judged_by_those_whom_it_leaves(is_exclusion):
    assert audit_selection({"f": (950, 1000), "m": (800, 1000)}, is_exclusion)["flagged"] == is_exclusion


@pytest.mark.parametrize(("copy_count", "is_flagged"), [(1, True), (50, False)])
def test_more_tests_need_more_evidence(copy_count, is_flagged):
    # Fisher's exact test gives 0.0015.
    assert audit_selection({"f": (32, 200), "m": (60, 200)}, copy_count=copy_count)["flagged"] == is_flagged


def test_a_small_group_is_reported_but_not_flagged_by_chance():
    audit = audit_selection({"f": (300, 1000), "m": (300, 1000), "x": (0, 3)})
    assert (index_groups(audit, "audience_users")["x"], index_groups(audit, "ratio")["x"]) == (3, 0)
    assert not audit["flagged"]


def test_a_group_that_is_wholly_left_out_is_flagged():
    audit = audit_selection({"f": (0, 100), "m": (50, 100)})
    assert (index_groups(audit, "ratio"), audit["flagged"]) == ({"f": 0, "m": None}, True)


def test_the_unknown_group_counts_for_the_shares_but_is_neither_flagged_nor_a_reference():
    audit = audit_selection({"f": (10, 100), "m": (10, 100), None: (180, 200)})
    assert index_groups(audit, "share") == {"f": 0.05, "m": 0.05, None: 0.9}
    assert index_groups(audit, "audience_share") == {"f": 0.25, "m": 0.25, None: 0.5}
    assert index_groups(audit, "ratio") == {"f": 1, "m": 1, None: 9}
    assert not audit["flagged"]


def test_a_sole_known_group_is_not_tested():
    audit = audit_selection({"f": (90, 100), None: (0, 100)})
    assert (index_groups(audit, "p_value"), audit["flagged"]) == ({"f": None, None: None}, False)


def test_a_gap_that_only_an_intersection_shows_is_flagged():
    audit = audit_selection({"aa": (80, 100), "ab": (20, 100), "ba": (20, 100), "bb": (80, 100)})
    expected = [(["x"], False), (["y"], False), (["x", "y"], True)]
    assert [(comparison["attributes"], comparison["flagged"]) for comparison in audit["comparisons"]] == expected


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (pd.DataFrame({"user_id": [1]}), "groups: expected a mapping from user_id to attributes, got DataFrame"),
        ({"u1": "f"}, "row 0: expected a mapping of fields, got str"),
        ({"u1": {"sex": "f"}, " ": {"sex": "m"}}, "row 1: user_id: expected an id"),
        ({"u1": {"sex": ["f"]}}, "row 0: sex: expected"),
    ],
)
def test_invalid_groups_are_rejected_with_the_cause(groups, message):
    with pytest.raises(BadRecordError, match=message):
        AudienceAuditor(groups)
