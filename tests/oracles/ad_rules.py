"""Evaluates published segment rules as docs/segments.md describes them, independently of the product's code."""

import json
import math
import re
import sqlite3
from contextlib import closing
from functools import cache, partial

import pytest


def format_feature_value(value):
    """Return the text that a feature's value is compared as. A missing value is ""."""
    if value is None:
        return ""
    if isinstance(value, list):
        return "|".join(value)
    return value if isinstance(value, str) else json.dumps(value)


def meets_condition(condition, value):
    text = format_feature_value(value)
    if not text:
        return condition["missing"]
    match condition["op"]:
        case "range":
            is_number = bool(re.fullmatch(r"-?[\d.]+(e[+-]\d+)?", text))
            return is_number and condition.get("above", -math.inf) < float(text) <= condition.get("at_most", math.inf)
        case "=" | "in" | "!=" | "not in" as op:
            return (text in condition["values"]) == (op in ("=", "in"))
        case "has" | "lacks" as op:
            return (condition["values"][0] in text.split("|")) == (op == "has")
        case op:
            return op == "is not missing"


def select_by_json(rule, profiles):
    """Return the indices of the `profiles`, which are dicts of features, that meet every condition of `rule`."""
    indices = range(len(profiles))
    for condition in rule:
        is_match = cache(partial(meets_condition, condition))
        values = (_join_list(profiles[index].get(condition["feature"])) for index in indices)
        indices = [index for index, value in zip(indices, values, strict=True) if is_match(value)]
    return list(indices)


def select_by_sql(record, profiles):
    """Return, for each segment of `record`, the indices of the `profiles` that its SQL selects in SQLite."""
    names = sorted({name for profile in profiles for name in profile})
    rows = ([_join_list(profile.get(name)) for name in names] for profile in profiles)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE pairs ({', '.join(map(quote_identifier, names))})")
        placeholders = ", ".join(["nullif(?, '')"] * len(names))
        database.executemany(f"INSERT INTO pairs VALUES ({placeholders})", rows)
        queries = (f"SELECT rowid - 1 FROM pairs WHERE {segment['sql']}" for segment in record["segments"])
        return [[index for (index,) in database.execute(query)] for query in queries]


def quote_identifier(name):
    return '"{}"'.format(name.replace('"', '""'))


def list_used_features(record):
    return {condition["feature"] for segment in record["segments"] for condition in segment["rule"]}


def assert_rules_select_their_reach(record, pairs, sql_selections=None):
    """Check that each segment's JSON and SQL select the same of the oracle's `pairs`, with `reach` distinct users."""
    assert record["segments"]
    profiles = [pair["features"] for pair in pairs]
    user_count = len({pair["user_id"] for pair in pairs})
    for segment, indices in zip(record["segments"], sql_selections or select_by_sql(record, profiles), strict=True):
        assert indices == select_by_json(segment["rule"], profiles)
        assert segment["reach"] == len({pairs[index]["user_id"] for index in indices})
        assert segment["share"] == pytest.approx(segment["reach"] / user_count, rel=1e-5)


def _join_list(value):
    return "|".join(value) if isinstance(value, list) else value
