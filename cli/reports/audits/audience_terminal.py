"""Prints the audits of ads and serving for an 80-column terminal: the result, the flagged selections, and the rest."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ....models.stats.audience_audit import AuditSummary, GroupShare, SelectionAudit, ShareComparison
from ...console import escape_control_characters, stdout
from ..formatting import MISSING_VALUE, create_number_table, format_count, format_number

if TYPE_CHECKING:
    from ....models.ads.audit import AdsAudit, SegmentAudit
    from ....models.serving.audit.item_audit import ServingAudit

_MAX_TABLE_ENTRIES = 10  # Further flagged entries are printed in the short form.
_MAX_UNFLAGGED_ENTRIES = 20
_MAX_GROUPS = 8


class _Entry(NamedTuple):
    """One selection as it is printed."""

    title: str
    scope: str
    audit: SelectionAudit
    proxy_features: Sequence[str] = ()


def print_ads_report(report: AdsAudit) -> None:
    """Print the result of `Ads.audit`. A rule that several scopes of a category share is printed once."""
    if not report["segments"]:
        stdout.print("No segment is one to target or to avoid, so there is nothing to compare.")
        return
    segments_by_rule = defaultdict(list)
    for segment in report["segments"]:
        segments_by_rule[segment["category"], segment["verdict"], segment["text"]].append(segment)
    _print_entries(report, "segment", len(report["segments"]), list(map(_build_rule_entry, segments_by_rule.values())))


def print_serving_report(report: ServingAudit) -> None:
    """Print the result of `Serving.audit`."""
    if not report["items"]:
        stdout.print("No item was shown, so there is nothing to compare.")
        return
    entries = [_Entry(f"item {item['item_id']}", f"placement {item['placement']}", item) for item in report["items"]]
    _print_entries(report, "item", len(entries), entries)
    if report["displays_without_user"]:
        stdout.print(f"Displays with no user_id, and so left out: {report['displays_without_user']:,}.")


def _build_rule_entry(segments: list[SegmentAudit]) -> _Entry:
    """Represent the `segments` of one rule by the largest that is flagged, or else by the largest."""
    segment = max(segments, key=lambda segment: (segment["flagged"], segment["audience_users"]))
    ids = {
        "category": segment["category"],
        "advertiser": segment["advertiser_id"],
        "line item": segment["line_item_id"],
    }
    scope = ", ".join(f"{name} {id_}" for name, id_ in ids.items() if id_ is not None)
    if other_count := sum(other["flagged"] == segment["flagged"] for other in segments) - 1:
        scope += f" (also in {format_count(other_count, 'other scope')})"
    return _Entry(f"{segment['verdict']} {segment['text']}", scope, segment, segment["proxy_features"])


def _print_entries(summary: AuditSummary, noun: str, selection_count: int, entries: Sequence[_Entry]) -> None:
    if not summary["tests"]:
        stdout.print("Nothing could be compared: no audience has listed users of two groups.", style="bold")
        stdout.print("Check that user_id in the groups file has the ids of the events.")
    else:
        result = f"Flagged: {summary['flagged']:,} of {format_count(selection_count, noun)}"
        stdout.print(f"{result}, in {format_count(summary['tests'], 'test')}.", style="bold")
        _print_proxy_features(entries)
        entries = sorted(entries, key=lambda entry: (_get_min_p_value(entry.audit), -entry.audit["users"]))
        _print_flagged_entries([entry for entry in entries if entry.audit["flagged"]])
        _print_unflagged_entries([entry for entry in entries if not entry.audit["flagged"]])
        stdout.print(f"\nShare: the group's part of the {noun}. Audience, or in brackets: of its scope.")
        stdout.print("Ratio: the group's rate of selection to that of the other known groups.")
        stdout.print("! marks a gap beyond both the four-fifths rule and chance. --json has them all.")
    counts = f"{summary['listed_without_events']:,} of {summary['listed_users']:,}"
    stdout.print(f"Listed users with no events in the window, and so left out: {counts}.")


def _print_proxy_features(entries: Sequence[_Entry]) -> None:
    if rule_counts := Counter(feature for entry in entries for feature in entry.proxy_features):
        features = (f"{name} (in {format_count(count, 'rule')})" for name, count in rule_counts.most_common())
        stdout.print(escape_control_characters(f"Likely proxies: {', '.join(features)}"))


def _print_flagged_entries(entries: Sequence[_Entry]) -> None:
    for index, entry in enumerate(entries):
        stdout.print()
        _print_heading(entry)
        flagged = [comparison for comparison in entry.audit["comparisons"] if comparison["flagged"]]
        for comparison in flagged:
            # A gap by one attribute recurs in its intersections with every other.
            if not any(set(other["attributes"]) < set(comparison["attributes"]) for other in flagged):
                _print_indented(_build_table(comparison) if index < _MAX_TABLE_ENTRIES else _format_shares(comparison))


def _print_unflagged_entries(entries: Sequence[_Entry]) -> None:
    if entries:
        stdout.print("\nNot flagged, the least likely by chance first:", style="bold")
    for entry in entries[:_MAX_UNFLAGGED_ENTRIES]:
        _print_heading(entry)
        for comparison in entry.audit["comparisons"]:
            if len(comparison["attributes"]) == 1:
                _print_indented(_format_shares(comparison))
    if len(entries) > _MAX_UNFLAGGED_ENTRIES:
        stdout.print(f"… and {len(entries) - _MAX_UNFLAGGED_ENTRIES:,} more.")


def _print_heading(entry: _Entry) -> None:
    stdout.print(Text(escape_control_characters(entry.title), style="bold" if entry.audit["flagged"] else ""))
    user_counts = f"{entry.audit['users']:,} of {format_count(entry.audit['audience_users'], 'user')}"
    _print_indented(escape_control_characters(f"{user_counts} in {entry.scope}"))


def _print_indented(content: Table | str) -> None:
    stdout.print(Padding(Text(content) if isinstance(content, str) else content, (0, 0, 0, 2), expand=False))


def _build_table(comparison: ShareComparison) -> Table:
    headers = ("users", "share", "95% interval", "audience", "ratio", "")
    table = create_number_table(_format_attributes(comparison), *headers)
    rows, omitted_count = _select_groups(comparison)
    for row in rows:
        table.add_row(
            _format_group(row),
            f"{row['users']:,}",
            format_number(row["share"], ".1%"),
            f"{format_number(row['share_low'], '.1%')} to {format_number(row['share_high'], '.1%')}",
            f"{row['audience_share']:.1%}",
            _format_ratio(row),
            "!" if row["flagged"] else "",
        )
    if omitted_count:
        table.add_row(f"… and {omitted_count:,} more")
    return table


def _format_shares(comparison: ShareComparison) -> str:
    rows, omitted_count = _select_groups(comparison)
    shares = [
        f"{_format_group(row)} {format_number(row['share'], '.0%')} ({row['audience_share']:.0%})"
        + (" !" if row["flagged"] else "")
        for row in rows
    ]
    if omitted_count:
        shares.append(f"and {omitted_count:,} more")
    return f"{_format_attributes(comparison)}: {', '.join(shares)}"


def _select_groups(comparison: ShareComparison) -> tuple[list[GroupShare], int]:
    """Return the groups to print, in their order, and the number of others. Flagged and large groups are preferred."""
    rows = comparison["groups"]
    ranked = sorted(range(len(rows)), key=lambda index: (not rows[index]["flagged"], -rows[index]["audience_users"]))
    return [rows[index] for index in sorted(ranked[:_MAX_GROUPS])], len(ranked[_MAX_GROUPS:])


def _get_min_p_value(audit: SelectionAudit) -> float:
    p_values = (row["p_value"] for comparison in audit["comparisons"] for row in comparison["groups"])
    return min((p_value for p_value in p_values if p_value is not None), default=1.0)


def _format_attributes(comparison: ShareComparison) -> str:
    return escape_control_characters(" × ".join(comparison["attributes"]))


def _format_group(row: GroupShare) -> str:
    return escape_control_characters(" × ".join(row["group"].values())) if row["group"] else "(unknown)"


def _format_ratio(row: GroupShare) -> str:
    if row["ratio"] is None:
        return "∞" if row["users"] and row["p_value"] is not None else MISSING_VALUE
    return f"{row['ratio']:,.2f}"
