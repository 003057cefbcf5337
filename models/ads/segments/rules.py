"""Rules and their conditions: evaluation on feature columns, and formatting as text."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Literal

import msgspec
import numpy as np

from .feature_column import FeatureColumn

Operator = Literal["=", "!=", "in", "not in", "range", "has", "lacks", "is missing", "is not missing"]

_UNQUOTED_TOKEN = re.compile(r"[\w.+\-/]+")
_KEYWORDS = {"and", "or", "in", "not", "is", "has", "lacks", "missing"}


class Condition(msgspec.Struct, frozen=True, omit_defaults=True):
    """A test of one feature. `missing` is the result for a row without it. A range is `above < value <= at_most`."""

    feature: str
    op: Operator
    missing: bool
    values: tuple[str, ...] = ()
    above: float | None = None
    at_most: float | None = None

    def match_rows(self, column: FeatureColumn) -> np.ndarray:
        """Return a mask of the rows of `column` that meet the condition."""
        match self.op:
            case "range":
                is_match = column.numbers > (-np.inf if self.above is None else self.above)
                is_match &= column.numbers <= (np.inf if self.at_most is None else self.at_most)
            case "=" | "in" | "!=" | "not in":
                is_match = (column.find_values_in(self.values) >= 0) == (self.op in ("=", "in"))
            case "has" | "lacks":
                is_match = column.contains_entry(self.values[0]) == (self.op == "has")
            case _:
                is_match = np.full(len(column.values), not self.missing)
        is_match[0] = self.missing
        return is_match[column.codes]

    def format_text(self, *, is_never_missing: bool = False) -> str:
        """Return the readable form. With `is_never_missing`, omit the clause "or missing"."""
        name = _quote_token(self.feature)
        values = ", ".join(map(_quote_token, self.values))
        match self.op:
            case "is missing" | "is not missing":
                return f"{name} {self.op}"
            case "range" if self.above is not None and self.at_most is not None:
                text = f"{format_number(self.above)} < {name} <= {format_number(self.at_most)}"
            case "range":
                [(comparison, bound)] = self.list_bounds()
                text = f"{name} {comparison} {format_number(bound)}"
            case "in" | "not in":
                text = f"{name} {self.op} ({values})"
            case _:
                text = f"{name} {self.op} {values}"
        return f"({text} or missing)" if self.missing and not is_never_missing else text

    def list_bounds(self) -> list[tuple[str, float]]:
        """Return (comparison operator, bound) for each bound that the range has."""
        bounds = (">", self.above), ("<=", self.at_most)
        return [(comparison, bound) for comparison, bound in bounds if bound is not None]


Rule = tuple[Condition, ...]
"""A conjunction of conditions."""


def find_first_matching_rule(rules: Sequence[Rule], columns: Mapping[str, FeatureColumn], row_count: int) -> np.ndarray:
    """Return, for each row of `columns`, the index of the first of `rules` that it matches, or -1."""
    match_rows = cache(lambda condition: condition.match_rows(columns[condition.feature]))
    rule_indices = np.full(row_count, -1, np.int8)
    for index, rule in reversed(list(enumerate(rules))):
        rule_indices[np.logical_and.reduce(list(map(match_rows, rule)))] = index
    return rule_indices


def format_rule_text(rule: Rule, reputation_feature: str | None = None) -> str:
    """Return the readable form of `rule`. `reputation_feature` is never missing, because it defaults to 0."""
    return " and ".join(
        condition.format_text(is_never_missing=condition.feature == reputation_feature) for condition in rule
    )


def format_number(number: float) -> str:
    return repr(number).removesuffix(".0")


def _quote_token(token: str) -> str:
    """Encode `token` as a JSON string if it is a keyword or has special characters."""
    return token if _UNQUOTED_TOKEN.fullmatch(token) and token not in _KEYWORDS else msgspec.json.encode(token).decode()
