"""A rule's text, JSON and SQL select the same rows, however the table was loaded."""

import csv
import json
import random
import re
import sqlite3
from contextlib import closing
from typing import NamedTuple

import duckdb
import pytest

from marketrank.models.ads.targeting import choose, match

from oracles.ad_rules import format_feature_value, quote_identifier, select_by_json
from support.builders.ad_campaigns import learn_shop_record, make_shop_event

VALUES = {
    'the "town"': ["o'neil", "x' OR '1'='1", "東京", "a, b", "missing", "or", 'say "hi"', "back\\slash", "(x)", "Oslo"],
    "größe": [-2.5, -1e-7, 0, 0.1, 0.3, 0.1 + 0.2, 7, 16_777_216, 16_777_217],
    "select": [["a"], ["ab", "100%"], ["it's", "_"], ["A", "a"], ["_"]],
    "size": [1, 2, 30, "large", "n/a"],
    "member": [True, False],
    "housing and": ["yes", "no"],
    "slot": ["08:30", "12:00", "19:45"],
    "7": [1, 2, 3, 40],
}
UNSEEN_VALUES = {'the "town"': "Lima", "select": ["new"], "size": 99, "7": "unknown", "größe": 1e30}
TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[(),]|[^\s(),]+')


class RuleCase(NamedTuple):
    """A record learned from `training_profiles`, and `test_profiles` with other missing features and unseen values."""

    record: dict
    predictive_features: list[str]
    training_profiles: list[dict]
    test_profiles: list[dict]

    def list_forms(self):
        """Return (text, alternative rules, SQL) for each segment, and for one choice of several segments."""
        forms = [(segment["text"], [segment["rule"]], segment["sql"]) for segment in self.record["segments"]]
        choice = choose(self.record, 900)
        return [*forms, (choice["text"], choice["rules"], choice["sql"])]


def draw_profile(rng, optional_features):
    return {
        name: rng.choice(values)
        for name, values in VALUES.items()
        if name not in optional_features or rng.random() < 0.85
    }


@pytest.fixture(scope="module", params=range(8))
def case(request):
    seed = request.param
    rng = random.Random(seed)
    optional_features = rng.sample(list(VALUES), 5)
    predictive = (2 * list(VALUES))[seed : seed + 3]
    effects = {
        (name, format_feature_value(value)): rng.choice([0, 0.3])
        for name in predictive
        for value in [*VALUES[name], None]
    }
    effects |= {(name, format_feature_value(VALUES[name][i])): 0.3 * i for name in predictive for i in (0, 1)}
    training_profiles = [draw_profile(rng, optional_features) for _ in range(3000)]
    events = []
    for user, profile in enumerate(training_profiles):
        events.append(make_shop_event(user, "click", user_id=user, features=profile))
        if rng.random() < sum(effects[name, format_feature_value(profile.get(name))] for name in predictive):
            events.append(events[-1] | {"type": "conversion"})
    test_profiles = [draw_profile(rng, VALUES) for _ in range(300)]
    for name in rng.sample(list(UNSEEN_VALUES), 4):
        test_profiles += [draw_profile(rng, VALUES) | {name: UNSEEN_VALUES[name]} for _ in range(20)]
    return RuleCase(learn_shop_record(events), predictive, training_profiles, test_profiles)


def unquote_token(token):
    return json.loads(token) if token.startswith('"') else token


def split_tokens(tokens, separator):
    """Split at each `separator` that is outside parentheses."""
    parts = [[]]
    depth = 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if token == separator and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def parse_condition(tokens):
    allows_missing = tokens[0] == "("
    match tokens[1:-3] if allows_missing else tokens:
        case [name, "is", *words]:
            return {"feature": unquote_token(name), "op": " ".join(["is", *words]), "missing": words == ["missing"]}
        case [low, "<", name, "<=", high]:
            fields = {"op": "range", "above": float(low), "at_most": float(high)}
        case [name, ">" | "<=" as op, bound]:
            fields = {"op": "range", "above" if op == ">" else "at_most": float(bound)}
        case [name, "not", "in", "(", *values, ")"]:
            fields = {"op": "not in", "values": list(map(unquote_token, values[::2]))}
        case [name, "in", "(", *values, ")"]:
            fields = {"op": "in", "values": list(map(unquote_token, values[::2]))}
        case [name, op, value]:
            fields = {"op": op, "values": [unquote_token(value)]}
    return {"feature": unquote_token(name), "missing": allows_missing, **fields}


def parse_rule_text(text):
    """Parse `text` into alternative rules, by the grammar in docs/segments.md."""
    rules = split_tokens(TOKEN.findall(text), "or")
    if len(rules) > 1:
        rules = [tokens[1:-1] for tokens in rules]
    return [list(map(parse_condition, split_tokens(tokens, "and"))) for tokens in rules]


def iter_databases(profiles, csv_path):
    """Yield a connection for each way of loading `profiles` into the table `t`, whose column `n` is their index."""
    names = ["n", *VALUES]
    rows = [[index, *map(profile.get, VALUES)] for index, profile in enumerate(profiles)]
    text_rows = [list(map(format_feature_value, row)) for row in rows]
    with csv_path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([names, *text_rows])
    with duckdb.connect(config={"threads": 1}) as database:
        for options in ("", ", all_varchar = true", ", all_varchar = true, nullstr = 'NULL'"):
            database.execute(f"CREATE OR REPLACE TABLE t AS FROM read_csv(?, header = true{options})", [str(csv_path)])
            yield database
    typed_rows = [[format_feature_value(cell) if isinstance(cell, list) else cell for cell in row] for row in rows]
    for column_type, table_rows in (("TEXT", text_rows), ("", typed_rows)):
        with closing(sqlite3.connect(":memory:")) as database:
            columns = ", ".join(f"{quote_identifier(name)} {column_type}" for name in names)
            database.execute(f"CREATE TABLE t ({columns})")
            database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(names))})", table_rows)
            yield database


def test_the_rules_use_every_predictive_feature(case):
    assert set(case.record["importances"]) >= set(case.predictive_features)


def test_the_json_selects_the_published_reach(case):
    assert case.record["segments"]
    for segment in case.record["segments"]:
        assert segment["reach"] == len(select_by_json(segment["rule"], case.training_profiles))


def test_the_text_parses_to_the_json(case):
    for text, rules, _ in case.list_forms():
        assert parse_rule_text(text) == rules


def test_the_sql_is_never_null_and_selects_the_rows_of_the_json(case, tmp_path):
    expected_by_sql = {
        sql: {index for rule in rules for index in select_by_json(rule, case.test_profiles)}
        for _, rules, sql in case.list_forms()
    }
    for database in iter_databases(case.test_profiles, tmp_path / "profiles.csv"):
        for sql, expected in expected_by_sql.items():
            rows = database.execute(f"SELECT n, NOT ({sql}) FROM t").fetchall()
            assert None not in [is_outside for _, is_outside in rows]
            assert {int(index) for index, is_outside in rows if not is_outside} == expected, sql


def test_match_returns_the_only_segment_whose_json_selects_the_features(case):
    for profile in case.test_profiles[::10]:
        expected = [segment for segment in case.record["segments"] if select_by_json(segment["rule"], [profile])]
        segment = match(case.record, profile)
        assert expected == ([segment] if segment else [])
