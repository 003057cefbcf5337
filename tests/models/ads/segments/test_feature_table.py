"""Parsing the events' features into names and values."""

import json
import random

import numpy as np
import pytest

from marketrank.models.ads.segments.feature_column import FeatureColumn
from marketrank.models.ads.segments.feature_table import AdFeatureTable
from marketrank.models.columnar.string_column import StringColumn

from oracles.ad_rules import format_feature_value

STRINGS = ["", "a", 'q"', "\\", "é東😀", "{[,:", "null", " ", "\n\x01"]


def build_table(objects):
    return AdFeatureTable(StringColumn.from_strings(list(map(json.dumps, objects))))


def draw_value(rng, depth):
    kind = rng.randrange(6 if depth else 4)
    if kind < 4:
        return rng.choice([*STRINGS, None, True, False, -1.5e-7, 12])
    if kind == 4:
        return [draw_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return draw_object(rng, depth - 1)


def draw_object(rng, depth):
    return {rng.choice(STRINGS): draw_value(rng, depth) for _ in range(rng.randrange(5))}


def list_entries(value):
    if isinstance(value, list):
        return [entry for element in value for entry in list_entries(element)]
    return [] if isinstance(value, dict) or value in (None, "") else [format_feature_value(value)]


def flatten_object(members, prefix=""):
    for name, value in members.items():
        if isinstance(value, dict):
            yield from flatten_object(value, f"{prefix}{name}.")
        else:
            yield prefix + name, "|".join(list_entries(value))


def test_features_are_read_as_a_json_parser_reads_them():
    rng = random.Random(0)
    objects = [draw_object(rng, 3) for _ in range(3000)]
    texts = [json.dumps(members, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1])) for members in objects]
    flattened = [dict(flatten_object(members)) for members in objects]
    expected = [sorted((name, value) for name, value in features.items() if value) for features in flattened]
    assert AdFeatureTable(StringColumn.from_strings(texts)).list_profiles() == expected


def test_equivalent_forms_of_lists_nested_objects_and_empty_values_are_equal():
    objects = [{"a": {"b": ["x", 1]}}, {"a.b": "x|1"}, {"a.b": ""}, {"a.b": None}, {"a.b": []}, {}]
    column = build_table(objects).build_columns(["a.b"], np.arange(len(objects)))["a.b"]
    assert column.values[column.codes].tolist() == ["x|1", "x|1", "", "", "", ""]


def test_a_name_over_the_length_limit_is_ignored():
    assert build_table([{"x" * 600: {"a": [1]}, "b": 1}]).list_profiles() == [[("b", "1")]]


def test_characters_that_databases_cannot_store_are_replaced():
    assert build_table([{"b": "\0\ud800"}]).list_profiles() == [[("b", "??")]]


def test_an_object_may_expand_to_far_more_bytes_than_its_json():
    table = build_table([{"b": 1}, {"k" * 500: {str(index): 1 for index in range(15_000)}}])
    assert len(table.count_presence(np.ones(2, bool))) == 15_001


@pytest.mark.parametrize("text", ["inf", "nan", "1e999", "1_000", "0x10", "٣", "9" * 200_000 + "x"], ids=range(7))
def test_text_that_is_not_a_finite_decimal_is_not_a_number(text):
    assert np.isnan(FeatureColumn.from_strings([text]).numbers[1])


def test_a_number_may_have_a_sign_a_point_and_an_exponent():
    assert FeatureColumn.from_strings(["5", "5.", "+5.0", ".5e1"]).numbers[1:].tolist() == [5] * 4
