"""Formats a rule as a WHERE clause that has the same meaning in DuckDB, SQLite and PostgreSQL.

A column may have any type, and NULL or '' for missing. No clause evaluates to NULL, so NOT selects all other rows.
"""

import re
from collections.abc import Collection

from .rules import Condition, Rule, format_number

# The strings that database loaders convert to booleans, ignoring case.
TRUE_WORDS = frozenset(("true", "t", "yes", "y"))
FALSE_WORDS = frozenset(("false", "f", "no", "n"))

_TIME_PATTERN = re.compile(r"(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:\d\d)?)?", re.ASCII)
_MAX_EXACT_DIGITS = 15


def format_rule_sql(rule: Rule, flag_features: Collection[str] = ()) -> str:
    """Return the clause for `rule`. `flag_features` are those whose values are all in TRUE_WORDS or FALSE_WORDS."""
    return " AND ".join(_format_condition(condition, condition.feature in flag_features) for condition in rule)


def format_reputation_join(category: str, feature: str) -> str:
    """Return a JOIN that adds the column `feature` to a table with a `user_id`, from a table `user_scores`."""
    return (
        f"LEFT JOIN (SELECT CAST(user_id AS TEXT) AS scored_user_id, score AS {_quote_identifier(feature)} "
        f"FROM user_scores WHERE CAST(category AS TEXT) = {_quote_string(category)}) AS scores "
        "ON scored_user_id = CAST(user_id AS TEXT)"
    )


def _format_condition(condition: Condition, is_flag: bool) -> str:
    column = _quote_identifier(condition.feature)
    as_text = f"COALESCE(CAST({column} AS TEXT), '')"
    match condition.op:
        case "is missing" | "is not missing":
            return f"{as_text} {'=' if condition.missing else '<>'} ''"
        case "range":
            return _format_range(condition, column, as_text)
        case "has" | "lacks":
            return _format_list_test(condition, as_text)
        case _:
            return _format_level_test(condition, column, as_text, is_flag)


def _format_range(condition: Condition, column: str, as_text: str) -> str:
    # Casting a non-numeric string to a number is an error in DuckDB, and gives 0 in SQLite.
    is_number = f"substr(ltrim(CAST({column} AS TEXT), '+-.'), 1, 1) BETWEEN '0' AND '9'"
    predicate = " AND ".join(
        f"CAST({column} AS FLOAT8) {comparison} {_format_float(bound)}" for comparison, bound in condition.list_bounds()
    )
    otherwise = f"{as_text} = ''" if condition.missing else "1 = 0"
    return f"CASE WHEN {is_number} THEN {predicate} ELSE {otherwise} END"


def _format_list_test(condition: Condition, as_text: str) -> str:
    # The three databases share no substring search function, and SQLite's LIKE ignores case.
    entries = f"'|' || {as_text} || '|'"
    entry = _quote_string(f"|{condition.values[0]}|")
    requires_entry = condition.op == "has"
    predicate = f"replace({entries}, {entry}, '') {'<>' if requires_entry else '='} ({entries})"
    if requires_entry != condition.missing:
        return predicate
    return _add_missing_test(predicate, as_text, condition.missing)


def _format_level_test(condition: Condition, column: str, as_text: str, is_flag: bool) -> str:
    values = list(condition.values)
    is_negated = condition.op in ("!=", "not in")
    if all(map(_TIME_PATTERN.fullmatch, values)):  # A cast to text would reformat a column of times.
        return _add_missing_test(_format_membership(column, values, is_negated), as_text, condition.missing)
    if is_flag:
        values += ["true", "1"] if values[0].lower() in TRUE_WORDS else ["false", "0"]
    values = list(dict.fromkeys(values))
    if is_negated != condition.missing:
        values.append("")
    return _format_membership(as_text, values, is_negated)


def _format_membership(expression: str, values: list[str], is_negated: bool) -> str:
    literals = ", ".join(map(_quote_string, values))
    if len(values) == 1:
        return f"{expression} {'<>' if is_negated else '='} {literals}"
    return f"{expression} {'NOT IN' if is_negated else 'IN'} ({literals})"


def _add_missing_test(predicate: str, as_text: str, allows_missing: bool) -> str:
    return f"({as_text} = '' OR {predicate})" if allows_missing else f"{as_text} <> '' AND {predicate}"


def _format_float(number: float) -> str:
    """Add an exponent to a long literal. DuckDB would parse it as a decimal, which may not give the nearest float."""
    literal = format_number(number)
    return f"{literal}e0" if len(literal) > _MAX_EXACT_DIGITS and "e" not in literal else literal


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _quote_string(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"
