"""The unrounded columns of the `line-item-scores` and `advertiser-scores` outputs."""

import msgspec
import numpy as np

from ...schema.fields import MICROS_PER_UNIT
from ..output_records import LineItemScore
from .category_graph import CategoryGraph

_COUNT_FIELDS = tuple(field.name for field in msgspec.structs.fields(LineItemScore) if field.type is int)
USER_SCORE_DIGITS = 4
"""Significant digits of a score in `user-scores`, and so of the reputation feature."""


def build_item_columns(graph: CategoryGraph, codes: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return a mask of the line item `codes` that have a record, and the columns. `advertiser_id` holds codes."""
    totals = graph.item_totals.rows.take(codes)
    columns = {"advertiser_id": totals["advertiser"], "score": graph.item_scores.rows[codes]}
    for name in ("cost", "value"):
        columns[name] = (totals[f"{name}_units"] * float(MICROS_PER_UNIT) + totals[f"{name}_micros"]) / MICROS_PER_UNIT
    return totals["users"] > 0, columns | {name: totals[name] for name in _COUNT_FIELDS}


def build_advertiser_columns(graph: CategoryGraph, codes: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return a mask of the advertiser `codes` that have a record, and the columns."""
    totals = graph.item_totals.rows
    has_record = np.bincount(totals["advertiser"], totals["users"], len(graph.advertisers))[codes] > 0
    scores = graph.compute_advertiser_scores()
    return has_record, {"score": scores[codes], "users": graph.advertiser_user_counts.rows[codes]}
