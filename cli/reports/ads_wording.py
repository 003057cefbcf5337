"""The text that the terminal and HTML reports of the ads backtest share."""

from ...models.ads.evaluation.report import format_window_advice
from ...models.ads.evaluation.report_types import (
    AdsReport,
    AvoidReport,
    CategoryReport,
    ColdStartReport,
    PromiseReport,
    RefinementReport,
)
from ...models.stats.bootstrap import Estimate
from ..console import escape_control_characters
from .formatting import MethodStyle, format_count, format_interval, format_number, has_interval
from .plots import BLACK, BLUE, GREEN, PINK, SKY_BLUE, VERMILION, YELLOW

QUESTION = "Do rules learnt from the past find the users who convert later?"
METHODS = {
    "rules": MethodStyle("Category rules", BLUE, "The category's segments, best first."),
    "without_reputation": MethodStyle(
        "Without reputation", SKY_BLUE, "The same recipe, on the events' own features alone."
    ),
    "literal": MethodStyle(
        "Thesis CART", VERMILION, "One tree fitted to users' mean ROI, on the features that boosting picks."
    ),
    "boosted": MethodStyle(
        "Boosted model", BLACK, "Gives no rules. It shows about the most that the features can tell."
    ),
    "served": MethodStyle("Line item's record", GREEN, "Its own rules, or those that it borrows, in its own order."),
    "served_without_reputation": MethodStyle(
        "Record without reputation", YELLOW, "A line item's record, on the events' features alone."
    ),
    "cold_start": MethodStyle("Rules from others", PINK, "Learnt without any of the newcomer's events."),
}
_MAX_DRIFT_FACTOR = 1.25
"""A predicted rate that is outside the realised rate's interval by more than this factor is reported as drift."""


def format_answer(report: AdsReport) -> str:
    """Return the answer to `QUESTION`. It is yes or no only if the interval of the lift at 10% excludes 1."""
    lift = report["lift"]["rules"]["10"]
    low = lift["low"]
    high = lift["high"]
    if low is None or high is None or low <= 1 <= high:
        prefix = "Not clearly"
    elif low > 1:
        prefix = "Yes"
    else:
        prefix = "No"
    return f"{prefix}: the best tenth converts at {_format_lift(lift)} the rate of all."


def describe_experiments(report: AdsReport) -> dict[str, str]:
    """Return the finding of each experiment, by title."""
    return {
        "Cold start": _describe_cold_start(report["cold_start"]),
        "Refinement": _describe_refinement(report["refinement"]),
        "Avoiding": _describe_avoidance(report["avoid"]),
        "Promises": _describe_calibration(report["promises"]["rules"]),
    }


def list_notes(report: AdsReport) -> list[str]:
    """Return notes on the test set, the expired events and the skipped categories."""
    notes = [
        f"Tested on {format_count(report['tested_rows'], 'pair')} of a user and a line item, with "
        f"{format_count(report['tested_conversions'], 'conversion')}: about the last third of each category's. "
        "The rules saw only the events before them."
    ]
    if report["expired_events"]:
        notes.append(format_window_advice(report["expired_events"], report["window_days_for_all"]) + ".")
    for skipped in report["skipped"]:
        notes.append(f"Not tested: {escape_control_characters(skipped['category'])}, as {skipped['reason']}.")
    return notes


def sort_categories(report: AdsReport) -> list[CategoryReport]:
    """Return the categories by descending number of tested rows."""
    return sorted(report["categories"], key=lambda category: -category["tested_rows"])


def describe_periods(category: CategoryReport) -> str:
    """Return the size and conversion rate of the training period and of the test period."""
    split_time = category["cut"][:16].replace("T", " ")
    return (
        f"Learnt from {format_count(category['trained_rows'], 'pair')} before {split_time} UTC, "
        f"where {category['base_rate']:.1%} convert within {category['horizon_hours']:.3g} hours. "
        f"Tested on {category['tested_rows']:,}, where {category['realised_base_rate']:.1%} do."
    )


def _format_lift(lift: Estimate) -> str:
    factor = f"{format_number(lift['value'], '.2f')}×"
    return f"{factor} ({format_interval(lift, '.2f')})" if has_interval(lift) else factor


def _describe_cold_start(cold_start: ColdStartReport | None) -> str:
    if not cold_start:
        return "There is only one line item, so nobody to borrow from."
    peer_types = " or ".join(f"{newcomer.replace('_', ' ')}s" for newcomer in cold_start["newcomers"])
    if cold_start["target_lift"]["value"] is None:
        return f"Rules learnt from other {peer_types} found no target to test."
    return (
        f"Targets learnt from other {peer_types} convert at {_format_lift(cold_start['target_lift'])} the rate of a "
        f"line item's own targeting, and hold {cold_start['share']:.0%} of its audience."
    )


def _describe_refinement(refinement: RefinementReport) -> str:
    lifts = {method_name: curve["10"] for method_name, curve in refinement["lift"].items()}
    if refinement["with_reputation"]:
        reputation = f"Without reputation it is {format_number(lifts['served_without_reputation']['value'], '.2f')}×."
    else:
        reputation = "No record uses reputation."
    return (
        f"By its own record, a line item's best tenth converts at {_format_lift(lifts['served'])} its rate, and by the "
        f"category's rules at {format_number(lifts['rules']['value'], '.2f')}×. Line items with rules of their own: "
        f"{refinement['with_own_rules']:,} of {refinement['line_items']:,}. {reputation}"
    )


def _describe_avoidance(avoidance: AvoidReport) -> str:
    if not avoidance["share"]:
        return "No tested pair is in a segment to avoid."
    spend_saved = avoidance["spend_saved"]["value"]
    spend_text = "" if spend_saved is None else f"{spend_saved:.0%} of the spend "
    return (
        f"Dropping the segments to avoid takes out {avoidance['share']:.0%} of the pairs, {spend_text}"
        f"and {avoidance['conversions_lost']['value']:.0%} of the conversions. The rest convert at "
        f"{_format_lift(avoidance['lift'])} the rate."
    )


def _describe_calibration(calibration: PromiseReport) -> str:
    if not calibration["rows"]:
        return "No tested pair is in a target, so nothing was promised."
    realised_rate = calibration["realised_rate"]
    realised_lift = format_number(calibration["realised_lift"]["value"], ".2f")
    description = (
        f"The targets promised a rate of {calibration['promised_rate']:.1%} and gave {realised_rate['value']:.1%}; "
        f"they promised a lift of {calibration['promised_lift']:.2f}× and gave {realised_lift}×."
    )
    if _has_drifted(calibration["promised_rate"], realised_rate):
        description += " Rates have drifted here, so do not take them as forecasts."
    return description


def _has_drifted(predicted_rate: float | None, realised_rate: Estimate) -> bool:
    low = realised_rate["low"]
    high = realised_rate["high"]
    if predicted_rate is None or low is None or high is None:
        return False
    return not low / _MAX_DRIFT_FACTOR <= predicted_rate <= high * _MAX_DRIFT_FACTOR
