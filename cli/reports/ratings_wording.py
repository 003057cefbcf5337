"""The text that the terminal and HTML reports of the ratings backtest share."""

from collections.abc import Mapping
from typing import Any

from ...models.ratings.evaluation import MIN_BACKTEST_RATINGS, CatalogReport, RatingsReport
from ...models.stats.bootstrap import Estimate
from .formatting import MethodStyle, format_count
from .plots import BLUE, GREEN, GREY, SKY_BLUE, VERMILION, YELLOW

METHODS = {
    "live": MethodStyle("Live", BLUE, "The model as it is served: it learns each rating just after predicting it."),
    "frozen": MethodStyle("Frozen", SKY_BLUE, "The same fit, which learns nothing more. Neither do the methods below."),
    "biases": MethodStyle(
        "Biases only", GREEN, "The default fit without factors. If it does as well, tastes add nothing yet."
    ),
    "literal": MethodStyle(
        "Literal", VERMILION, "Plain averages and a penalised decomposition, as the SAMSI report has them."
    ),
    "item_mean": MethodStyle(
        "Item's mean", YELLOW, "Each item's mean rating, as if it had five more at the mean of all."
    ),
    "mean": MethodStyle("Mean", GREY, "The mean of all ratings."),
}


def sort_catalogs(report: RatingsReport) -> list[CatalogReport]:
    """Return the catalogs by descending number of tested ratings."""
    return sorted(report["catalogs"], key=lambda catalog: -catalog["tested_ratings"])


def format_answer(catalog: CatalogReport) -> str:
    """Return a sentence that compares the precision of the recommendations with its target."""
    if catalog["cutoff"] is None:
        return f"Nothing would be recommended: {catalog['reason']}."
    if not (realised := catalog["realised"]):
        return f"No tested rating was predicted at or above the cutoff of {catalog['cutoff']:.2f}."
    return (
        f"Above the cutoff of {catalog['cutoff']:.2f}, {realised['precision']:.1%} of "
        f"{format_count(realised['pairs'], 'recommendation')} were liked. The target is {100 * catalog['target']:g}%."
    )


def list_findings(catalog: CatalogReport) -> list[str]:
    live_rmse = catalog["methods"]["live"]["rmse"]["value"]
    item_mean_rmse = catalog["methods"]["item_mean"]["rmse"]["value"]
    min_rating, max_rating = catalog["scale"]
    return [
        f"On a scale of {min_rating:g} to {max_rating:g}, liked is {catalog['liked']:g} or more: "
        f"{catalog['liked_share']:.1%} of the tested ratings.",
        f"Predictions are off by {live_rmse:.3f} (RMSE), and each item's mean by {item_mean_rmse:.3f}. "
        f"The fit kept {format_count(catalog['factors'], 'factor')}.",
        f"It learnt from {format_count(catalog['learnt_ratings'], 'rating')}, and was tested on the "
        f"{catalog['tested_ratings']:,} from {catalog['tested_from'][:10]} on. Of those, "
        f"{catalog['new_user_share']:.0%} are by new users and {catalog['new_item_share']:.0%} of new items.",
    ]


def list_notes(report: RatingsReport) -> list[str]:
    notes = ["Only items that users chose to rate can be tested. Others may well be liked less often."]
    if skipped_count := report["skipped_catalogs"]:
        notes.append(
            f"Left out, with fewer than {MIN_BACKTEST_RATINGS} ratings: {format_count(skipped_count, 'catalog')}."
        )
    return notes


def get_estimate(point: Mapping[str, Any], measure: str) -> Estimate:
    """Return `measure` at one point of the cutoff curve, with its interval if the point has one."""
    return {"value": point[measure], "low": point.get(f"{measure}_low"), "high": point.get(f"{measure}_high")}
