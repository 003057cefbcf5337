"""The text that the terminal and HTML reports of the serving backtest share."""

from ...models.serving.evaluation import (
    MIN_EFFECTIVE_SIZE,
    LogitRecord,
    PlacementReport,
    PolicyReport,
    ServingReport,
    TermRecord,
)
from ..console import escape_control_characters
from .formatting import MethodStyle, format_count, format_interval, format_number
from .plots import BLACK, BLUE, GREEN, VERMILION

QUESTION = "Would the scheme have earned more clicks than the policy that made the log?"
METHODS = {
    "bayes": MethodStyle(
        "Bayesian", BLUE, "The default: each item's rate is linear in the user's features, with a bonus for doubt."
    ),
    "literal": MethodStyle(
        "Literal", VERMILION, "Rates by cluster, from clear members in the last 25 minutes. It needs memberships."
    ),
    "logit": MethodStyle(
        "Lasso logit", GREEN, "Features of user, item and time of day, and their interactions. Refitted now and then."
    ),
    "random": MethodStyle("Random", BLACK, "Every candidate has the same chance."),
}
_ANSWERS_BY_VERDICT = {"better": "Yes", "worse": "No, fewer", "unclear": "The log cannot tell them apart"}


def sort_placements(report: ServingReport) -> list[PlacementReport]:
    """Return the placements by descending number of displays."""
    return sorted(report["placements"], key=lambda placement: -placement["displays"])


def format_answer(placement: PlacementReport) -> str:
    """Return the answer to `QUESTION` for the scheme that `placement` is configured to use."""
    policy = placement["policies"][placement["scheme"]]
    if not placement["propensities_fit"]:
        return "No verdict: the propensities do not fit the items that were shown."
    if not policy["verdict"]:
        effective_size = policy["effective_size"]
        return f"No verdict: the log is worth {effective_size:,.1f} displays, and it takes {MIN_EFFECTIVE_SIZE}."
    click_rate = f"{format_number(policy['ctr']['value'], '.2%')} ({format_interval(policy['ctr'], '.2%')})"
    logged_rate = placement["logged_ctr"]["value"]
    assumption = "" if placement["has_propensities"] else ", if the log was served at random"
    return f"{_ANSWERS_BY_VERDICT[policy['verdict']]}: {click_rate} against {logged_rate:.2%}{assumption}."


def format_summary(placement: PlacementReport) -> str:
    counts = f"{format_count(placement['tested'], 'display')} and {format_count(placement['clicks'], 'click')}"
    scheme_label = METHODS[placement["scheme"]].label
    return f"{scheme_label} scheme, on {counts}, among {placement['candidates']:,.0f} candidates."


def list_notes(placement: PlacementReport) -> list[str]:
    """Return notes on the estimator, its assumptions, and the displays that were not tested."""
    notes = []
    if not placement["has_propensities"]:
        notes.append(
            "The log has no propensities, so it is taken to be served at random. If it was not, the rates are biased."
        )
    elif untested_count := placement["displays"] - placement["tested"]:
        notes.append(
            f"Learned from but not tested, for want of a propensity: {format_count(untested_count, 'display')}."
        )
    if placement["logging"] == "uniform":
        notes.append("Each rate is that of the displays where the scheme chose the logged item.")
    else:
        notes.append("Each rate is weighted by propensity and self-normalised (SNIPS).")
    if not placement["propensities_fit"]:
        notes.append("The mean of 1 / propensity should be the number of candidates. Did the logging policy explore?")
    if not placement["fixed_pool"]:
        notes.append("An item counts as a candidate from its first display to its last.")
    if expired_count := placement["expired"]:
        notes.append(f"Left out as older than serving.window_days: {format_count(expired_count, 'event')}.")
    return notes


def describe_skipped_placements(report: ServingReport) -> list[str]:
    return [
        f"Not replayed: {escape_control_characters(name)}, since {reason}."
        for name, reason in report["skipped"].items()
    ]


def describe_logit(logit: LogitRecord) -> str:
    if logit["reason"]:
        return f"No fit: {logit['reason']}."
    return (
        f"The lasso keeps {len(list_interactions(logit)):,} of {format_count(logit['interactions'], 'interaction')} "
        f"on the last {format_count(logit['displays'], 'display')}; the weakest may be chance. "
        "Effects are log odds per standard deviation."
    )


def list_interactions(logit: LogitRecord) -> list[TermRecord]:
    """Return the terms that involve at least two of user, item and time."""
    return [term for term in logit["terms"] if [term["user"], term["item"], term["time"]].count(None) < 2]


def format_policy_cells(policy: PolicyReport) -> list[str]:
    """Return the table cells for the IPS estimate, the effective sample size and the verdict."""
    return [format_number(policy["ips"], ".2%"), f"{policy['effective_size']:,.1f}", policy["verdict"] or "none"]
