"""Compares each group's share of a selection of users with its share of the audience that they were selected from.

A *selection* is a part of one scope's rows, such as those that match a rule. The user is the unit of every statistic,
because the rows of one user are not independent. docs/audits.md explains the method.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from ..columnar.id_interner import IdInterner
from ..columnar.string_column import StringColumn
from .confidence_intervals import Z_95, compute_wilson_bound
from .groups import GroupKey, Groups, GroupsLike, build_group_key, coerce_groups, describe_group, list_attribute_sets
from .permutation import WeightMoments, compute_p_values
from .rounding import round_significant

FAMILY_ERROR_RATE = 0.01
"""The greatest probability that an audit flags anything if the groups are independent of the selections."""
MIN_RATIO = 0.8
"""The four-fifths rule: a smaller ratio of two selection rates is a disparity."""
_DIGIT_COUNT = 6


class GroupShare(TypedDict):
    """One group's part in a selection."""

    group: dict[str, str] | None
    """The group's value for each attribute, or None for the unknown group."""
    users: int
    rows: int
    share: float | None
    """The group's part of the selection's weight, or None if the selection is empty."""
    share_low: float | None
    share_high: float | None
    audience_users: int
    audience_share: float
    ratio: float | None
    """The group's selection rate over that of the users in all other known groups, or None if the latter is 0."""
    p_value: float | None
    """Not corrected for the number of tests. None for a group that is unknown, or is the only known one."""
    flagged: bool


class ShareComparison(TypedDict):
    """One selection's users, divided by one set of attributes."""

    attributes: list[str]
    flagged: bool
    groups: list[GroupShare]
    """The groups of the audience, sorted by value. The unknown group comes last."""


class SelectionAudit(TypedDict):
    """The statistics of one selection. A domain adds the fields that identify it."""

    users: int
    rows: int
    audience_users: int
    flagged: bool
    comparisons: list[ShareComparison]


class AuditSummary(TypedDict):
    """The counts of a whole audit. A domain adds its selections."""

    listed_users: int
    listed_without_events: int
    tests: int
    flagged: int


class AuditedUsers(NamedTuple):
    """By a domain's user code: the id's rank in sorted order, and its index among the listed users or -1."""

    sort_ranks: np.ndarray
    listed_indices: np.ndarray


class _Partition(NamedTuple):
    """The groups of one set of attributes. `keys` ends with the unknown group's."""

    attributes: tuple[str, ...]
    keys: list[GroupKey]
    key_indices: np.ndarray
    """For each listed user. The last element is for the users who are not listed."""

    @classmethod
    def from_groups(cls, groups: Groups, attributes: tuple[str, ...]) -> _Partition:
        user_keys = [build_group_key(values, attributes) for values in groups.values()]
        keys: list[GroupKey] = [*sorted({key for key in user_keys if key is not None}), None]
        index_by_key = {key: index for index, key in enumerate(keys)}
        return cls(attributes, keys, np.array([index_by_key[key] for key in (*user_keys, None)]))


class _Memberships(NamedTuple):
    """The distinct (selection, user) pairs of one scope. `users` are indices into the scope's audience."""

    selections: np.ndarray
    users: np.ndarray
    row_counts: np.ndarray
    weights: np.ndarray
    is_exclusion: np.ndarray
    """For each selection."""
    trial_counts: np.ndarray
    """For each user of the audience, the number of rows among which their weight is divided."""


class AudienceAuditor:
    """Collects the comparisons of any number of scopes, and then flags the disparities among all of them.

    >>> auditor = AudienceAuditor({user: {"sex": "fm"[user % 2]} for user in range(100)})
    >>> user_ids = IdInterner()
    >>> codes = user_ids.intern_ids(StringColumn.from_strings(list(map(str, range(100)))))
    >>> [audit] = auditor.compare_selections(auditor.index_users(user_ids), codes, codes % 2 - 1, [False])
    >>> auditor.flag_disparities()
    {'listed_users': 100, 'listed_without_events': 0, 'tests': 2, 'flagged': 1}
    >>> [(row["group"], row["share"], row["audience_share"]) for row in audit["comparisons"][0]["groups"]]
    [({'sex': 'f'}, 0.0, 0.5), ({'sex': 'm'}, 1.0, 0.5)]
    """

    def __init__(self, groups: GroupsLike) -> None:
        """`groups` is {user_id: {attribute: value}}. Raises BadRecordError if it is invalid."""
        groups = coerce_groups("user_id", groups)
        self._listed_ids = IdInterner()
        self._listed_ids.intern_ids(StringColumn.from_strings(list(groups)))
        self._has_events = np.zeros(len(groups), bool)
        self._partitions = [_Partition.from_groups(groups, attributes) for attributes in list_attribute_sets(groups)]
        self._test_count = 0
        self._counted_audits: list[SelectionAudit] = []
        self._large_gaps: list[tuple[SelectionAudit, ShareComparison, GroupShare]] = []

    def index_users(self, user_ids: IdInterner) -> AuditedUsers:
        """Look up `user_ids` among the listed users, once for all scopes that share those codes."""
        return AuditedUsers(user_ids.get_sort_ranks(), self._listed_ids.find_codes(user_ids.strings))

    def compare_selections(
        self,
        users: AuditedUsers,
        row_users: np.ndarray,
        row_selections: np.ndarray,
        is_exclusion: Sequence[bool],
        *,
        divide_users: bool = False,
        is_follow_up: bool = False,
    ) -> list[SelectionAudit]:
        """Return the audit of each selection of one scope. `flag_disparities` later sets `flagged` in these objects.

        Args:
            users: The result of `index_users` for the codes in `row_users`.
            row_users: Each row's user code. These users are the audience.
            row_selections: Each row's selection index, or -1.
            is_exclusion: For each selection, whether it withholds something from its users.
            divide_users: If true, a user's weight in a selection is the share of their rows in it. Otherwise it is 1.
            is_follow_up: If true, the selections only explain another. They are flagged alike, but not counted.
        """
        # Sums run in order of id, so that the order of the events changes no digit.
        _, first_rows, row_members, user_row_counts = np.unique(
            users.sort_ranks[row_users], return_index=True, return_inverse=True, return_counts=True
        )
        listed_indices = users.listed_indices[row_users[first_rows]]
        self._has_events[listed_indices[listed_indices >= 0]] = True
        audience_size = len(first_rows)
        cells = (row_selections.astype(np.int64) * audience_size + row_members)[row_selections >= 0]
        cells, row_counts = np.unique(cells, return_counts=True)
        selections, members = np.divmod(cells, max(audience_size, 1))
        weights = row_counts / user_row_counts[members] if divide_users else np.ones(len(cells))
        trial_counts = user_row_counts if divide_users else np.ones(audience_size)
        memberships = _Memberships(selections, members, row_counts, weights, np.array(is_exclusion, bool), trial_counts)

        user_totals = np.bincount(selections, minlength=len(is_exclusion)).tolist()
        row_totals = np.bincount(selections, row_counts, len(is_exclusion)).astype(int).tolist()
        audits = [
            SelectionAudit(users=user_count, rows=rows, audience_users=audience_size, flagged=False, comparisons=[])
            for user_count, rows in zip(user_totals, row_totals, strict=True)
        ]
        for partition in self._partitions if audits else ():
            test_count = self._add_comparisons(audits, partition, listed_indices, memberships)
            self._test_count += 0 if is_follow_up else test_count
        if not is_follow_up:
            self._counted_audits += audits
        return audits

    def may_be_flagged(self, audit: SelectionAudit) -> bool:
        """Return whether any p-value of `audit` passes the correction so far, which later tests only tighten."""
        return any(self._is_significant(row) for comparison in audit["comparisons"] for row in comparison["groups"])

    def flag_disparities(self) -> AuditSummary:
        """Flag the gaps that break the four-fifths rule and pass the Bonferroni correction for all tests so far."""
        for audit, comparison, row in self._large_gaps:
            if self._is_significant(row):
                audit["flagged"] = comparison["flagged"] = row["flagged"] = True
        return AuditSummary(
            listed_users=len(self._has_events),
            listed_without_events=int((~self._has_events).sum()),
            tests=self._test_count,
            flagged=sum(audit["flagged"] for audit in self._counted_audits),
        )

    def _is_significant(self, row: GroupShare) -> bool:
        return row["p_value"] is not None and row["p_value"] * self._test_count <= FAMILY_ERROR_RATE

    def _add_comparisons(
        self, audits: list[SelectionAudit], partition: _Partition, listed_indices: np.ndarray, members: _Memberships
    ) -> int:
        """Append the comparison by `partition` to each of `audits`, and return the number of tests."""
        key_indices, user_groups = np.unique(partition.key_indices[listed_indices], return_inverse=True)
        keys = [partition.keys[index] for index in key_indices.tolist()]
        is_known = np.array([key is not None for key in keys], bool)
        statistics, is_large_gap = _compute_statistics(members, user_groups, is_known)
        columns = {name: _convert_to_lists(values) for name, values in statistics.items()}
        for index, audit in enumerate(audits):
            comparison = ShareComparison(attributes=list(partition.attributes), flagged=False, groups=[])
            audit["comparisons"].append(comparison)
            for group_index, key in enumerate(keys):
                values = {name: column[index][group_index] for name, column in columns.items()}
                row = GroupShare(group=describe_group(key, partition.attributes), **values, flagged=False)
                comparison["groups"].append(row)
                if is_large_gap[index, group_index]:
                    self._large_gaps.append((audit, comparison, row))
        return int(np.isfinite(statistics["p_value"]).sum())


def _compute_statistics(
    members: _Memberships, user_groups: np.ndarray, is_known: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the numeric fields of `GroupShare`, and a mask of the gaps that break the four-fifths rule.

    Each has a row per selection and a column per group. An undefined value is not finite.
    """
    shape = len(members.is_exclusion), len(is_known)
    member_groups = user_groups[members.users]

    def sum_by_cell(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(members.selections * shape[1] + member_groups, values, shape[0] * shape[1]).reshape(shape)

    sizes = np.bincount(user_groups, minlength=shape[1])
    weights = sum_by_cell(members.weights).astype(np.float64)
    totals = weights.sum(axis=1, keepdims=True)
    is_known_member = is_known[member_groups]
    moments = WeightMoments.from_weights(
        members.weights[is_known_member], members.selections[is_known_member], shape[0]
    )
    p_values = np.full(shape, np.nan)
    if is_known.sum() > 1:
        is_known_user = is_known[user_groups]  # The unknown group is last, so the others keep their indices.
        p_values[:, is_known] = compute_p_values(
            weights[:, is_known], moments, user_groups[is_known_user], members.trial_counts[is_known_user]
        )

    known_weights = weights * is_known
    other_weights = known_weights.sum(axis=1, keepdims=True) - known_weights
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = weights / totals
        effective_counts = totals**2 / sum_by_cell(members.weights**2).sum(axis=1, keepdims=True)  # Kish's formula.
        rates = weights / sizes
        other_rates = other_weights / (sizes[is_known].sum() - sizes * is_known)
        statistics = {
            "users": sum_by_cell(None),
            "rows": sum_by_cell(members.row_counts).astype(np.int64),
            "share": shares,
            "share_low": np.where(shares == 0, 0, compute_wilson_bound(shares, effective_counts, -Z_95)),
            "share_high": compute_wilson_bound(shares, effective_counts, Z_95),
            "audience_users": np.broadcast_to(sizes, shape),
            "audience_share": np.broadcast_to(sizes / len(user_groups), shape),
            "ratio": rates / other_rates,
            "p_value": p_values,
        }
    # An exclusion also selects those whom it leaves.
    is_large_remainder_gap = members.is_exclusion[:, None] & _is_large_gap(1 - rates, 1 - other_rates)
    return statistics, _is_large_gap(rates, other_rates) | is_large_remainder_gap


def _is_large_gap(rates: np.ndarray, other_rates: np.ndarray) -> np.ndarray:
    return np.minimum(rates, other_rates) < MIN_RATIO * np.maximum(rates, other_rates)


def _convert_to_lists(values: np.ndarray) -> list[list[Any]]:
    """Return the rows of `values`. Floats are rounded, and those that are not finite become None."""
    if values.dtype.kind != "f":
        return values.tolist()
    is_finite = np.isfinite(values)
    # Rounding would overflow for the smallest p-values.
    finite_values = np.where(is_finite & (np.abs(values) > 1e-300), values, 0.0)
    rounded = round_significant(finite_values.ravel(), _DIGIT_COUNT).reshape(values.shape)
    return np.where(is_finite, rounded, np.array(None)).tolist()
