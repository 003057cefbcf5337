"""The text that the terminal and HTML reports of the labor backtest share."""

from typing import NamedTuple

from ...models.labor.evaluation import LaborBreakdownGroup, LaborReport
from ...models.stats.bootstrap import Estimate
from ..console import escape_control_characters
from .formatting import MethodStyle, format_count, format_interval, has_interval
from .plots import BLACK, BLUE, GREEN, GREY, PINK, SKY_BLUE, VERMILION, WINE, YELLOW

QUESTION = "Do these scores predict hires better than star ratings?"

METHODS = {
    "hire_model": MethodStyle(
        "Hire model",
        BLUE,
        "Learns each applicant's chance of the hire from earlier jobs, and ranks by default. "
        "It is our addition, and is not in the thesis.",
    ),
    "workerrank": MethodStyle(
        "WorkerRank",
        VERMILION,
        "The thesis's rating: applicants to a job play each other, Elo style, and reliable employers count for more.",
    ),
    "unweighted": MethodStyle("Unweighted", PINK, "WorkerRank with every employer counting the same."),
    "literal": MethodStyle(
        "Literal", WINE, "WorkerRank exactly as the thesis's algorithm 1 is printed: smaller steps, no weights."
    ),
    "skills": MethodStyle(
        "Skills", SKY_BLUE, "WorkerRank for each skill that the job requires, combined with learnt weights."
    ),
    "hybrid": MethodStyle(
        "Hybrid", GREEN, "The weighted mean of an applicant's rank by WorkerRank and their rank by stars."
    ),
    "stars": MethodStyle(
        "Stars", YELLOW, "Baseline: the mean of a worker's earlier reviews. The unreviewed rank last."
    ),
    "collaborative": MethodStyle("Collaborative", BLACK, "Baseline: prefers workers whom similar employers hired."),
    "random": MethodStyle("Random", GREY, "Baseline: the applicants in any order."),
}
MAIN_METHODS = ("hire_model", "workerrank", "skills", "hybrid", "stars", "random")
"""The methods that a breakdown shows, as all of them would not fit."""


class LaborVerdict(NamedTuple):
    """The answer to `QUESTION`, with its evidence."""

    answer: str
    findings: list[str]
    caveat: str
    baseline: str
    """The name of the baseline: "stars", or "random order" if no tested applicant had a review."""


def build_verdict(report: LaborReport) -> LaborVerdict:
    """Compare the hire model and WorkerRank with stars. A difference counts only if its interval excludes 0."""
    methods = report["methods"]
    stars_coverage = methods["stars"]["coverage"]["value"]
    has_reviews = report["reviewed_workers"] and stars_coverage != 0
    baseline = "stars" if has_reviews else "random order"
    hire_model_gain = methods["hire_model"]["map_over_stars"]
    workerrank_gain = methods["workerrank"]["map_over_stars"]
    findings = [
        _describe_gain("The hire model", hire_model_gain, baseline),
        _describe_gain("WorkerRank", workerrank_gain, baseline),
    ]
    if not has_reviews:
        reason = "no tested applicant had an earlier review" if report["reviewed_workers"] else "there are no reviews"
        caveat = (
            "Without reviews, stars equal random order and the hybrid orders each job's applicants as WorkerRank does. "
            "Add a file of earlier reviews to compare with your star ratings."
        )
        return LaborVerdict(f"Cannot tell: {reason}.", findings, caveat, baseline)
    if stars_coverage is None:
        caveat = "Applicants without an earlier review rank last by stars."
    else:
        caveat = f"{stars_coverage:.1%} of tested applications came from a reviewed worker. Stars rank the rest last."
    answer = _format_answer(_get_interval_sign(hire_model_gain), _get_interval_sign(workerrank_gain))
    return LaborVerdict(answer, findings, caveat, baseline)


def describe_test_set(report: LaborReport) -> str:
    return (
        f"Tested on {report['tested_jobs']:,} of {format_count(report['jobs'], 'job')} "
        f"({format_count(report['tested_applications'], 'application')}): those of the last 60% with a hire and an "
        "applicant who was not hired. Each job was scored before it was learnt from."
    )


def format_group_name(group: LaborBreakdownGroup) -> str:
    return "(no value)" if group["value"] is None else escape_control_characters(group["value"])


def describe_omitted_jobs(groups: list[LaborBreakdownGroup], report: LaborReport) -> str:
    """Return a sentence about the tested jobs that are in none of `groups`, or "" if there are none."""
    omitted_count = report["tested_jobs"] - sum(group["jobs"] for group in groups)
    if not omitted_count:
        return ""
    return f"The {len(groups)} commonest values are shown, which leaves out {format_count(omitted_count, 'job')}."


def _get_interval_sign(gain: Estimate) -> int:
    """Return 1 if the interval of `gain` is above 0, −1 if it is below, and 0 if it contains 0 or is unknown."""
    low = gain["low"]
    high = gain["high"]
    if low is None or high is None:
        return 0
    return (low > 0) - (high < 0)


def _format_answer(hire_model_sign: int, workerrank_sign: int) -> str:
    if hire_model_sign == workerrank_sign:
        return {
            1: "Yes: the hire model and WorkerRank both beat stars.",
            0: "Not clearly: this data does not tell them apart from stars.",
            -1: "No: stars beat both the hire model and WorkerRank.",
        }[hire_model_sign]
    phrases = {1: "beats stars", 0: "is not clearly different", -1: "loses to stars"}
    prefix = "Partly" if 1 in (hire_model_sign, workerrank_sign) else "No"
    return f"{prefix}: the hire model {phrases[hire_model_sign]}, and WorkerRank {phrases[workerrank_sign]}."


def _describe_gain(subject: str, gain: Estimate, baseline: str) -> str:
    if gain["value"] is None:
        return f"{subject} could not be compared with {baseline}."
    difference = f"{gain['value']:+.3f} MAP"
    if not has_interval(gain):
        return f"{subject} against {baseline}: {difference}, from too few jobs for an interval."
    relation = {1: "beats", 0: "cannot be told from", -1: "loses to"}[_get_interval_sign(gain)]
    return f"{subject} {relation} {baseline}: {difference} ({format_interval(gain, '+.3f')})."
