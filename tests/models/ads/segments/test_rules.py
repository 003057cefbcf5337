"""Each operator of a condition: the rows that it selects, its text and its SQL."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from marketrank.models.ads.segments.feature_table import AdFeatureTable
from marketrank.models.ads.segments.rules import Condition, format_rule_text
from marketrank.models.ads.segments.sql import format_rule_sql
from marketrank.models.columnar.string_column import StringColumn

PROFILES = [
    {"os": "ios", "age": 30, "sites": ["a", "b"], 'it"s': "o'neil"},
    {"os": "iOS", "age": 30.5, "sites": ["ab"], 'it"s': "東京"},
    {"os": "linux", "age": 18, "sites": ["%"]},
    {},
]
CONDITIONS = [
    (Condition("os", "=", False, ("ios",)), "os = ios", [0]),
    (Condition("os", "=", True, ("ios",)), "(os = ios or missing)", [0, 3]),
    (Condition("os", "!=", False, ("ios",)), "os != ios", [1, 2]),
    (Condition("os", "in", False, ("ios", "linux")), "os in (ios, linux)", [0, 2]),
    (Condition("os", "not in", True, ("ios", "linux")), "(os not in (ios, linux) or missing)", [1, 3]),
    (Condition("os", "=", False, ("missing",)), 'os = "missing"', []),
    (Condition("age", "range", False, at_most=30.0), "age <= 30", [0, 2]),
    (Condition("age", "range", False, above=30.0), "age > 30", [1]),
    (Condition("age", "range", True, above=18.0, at_most=30.0), "(18 < age <= 30 or missing)", [0, 3]),
    (Condition("age", "is missing", True), "age is missing", [3]),
    (Condition("age", "is not missing", False), "age is not missing", [0, 1, 2]),
    (Condition("sites", "has", False, ("a",)), "sites has a", [0]),
    (Condition("sites", "has", False, ("%",)), 'sites has "%"', [2]),
    (Condition("sites", "lacks", True, ("b",)), "(sites lacks b or missing)", [1, 2, 3]),
    (Condition('it"s', "in", False, ("o'neil", "東京")), '"it\\"s" in ("o\'neil", 東京)', [0, 1]),
]


@pytest.mark.parametrize(("condition", "text", "expected_rows"), CONDITIONS, ids=[text for _, text, _ in CONDITIONS])
class TestCondition:
    def test_has_the_documented_text(self, condition, text, expected_rows):
        assert format_rule_text((condition,)) == text

    def test_matches_the_expected_rows(self, condition, text, expected_rows):
        table = AdFeatureTable(StringColumn.from_strings(list(map(json.dumps, PROFILES))))
        column = table.build_columns([condition.feature], np.arange(len(PROFILES)))[condition.feature]
        assert condition.match_rows(column).nonzero()[0].tolist() == expected_rows

    def test_selects_the_expected_rows_in_sql(self, condition, text, expected_rows):
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute('CREATE TABLE users (n, os, age, sites, "it""s")')
            for index, profile in enumerate(PROFILES):
                sites = "|".join(profile["sites"]) if "sites" in profile else None
                row = index, profile.get("os"), profile.get("age"), sites, profile.get('it"s')
                database.execute("INSERT INTO users VALUES (?, ?, ?, ?, ?)", row)
            selected = database.execute(f"SELECT n FROM users WHERE {format_rule_sql((condition,))}").fetchall()
        assert [index for (index,) in selected] == expected_rows
