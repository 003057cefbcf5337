"""The input, the scores and the errors of the class `Ads`."""

import pandas as pd
import polars as pl
import pytest

from marketrank.models import Ads, AdsSettings, BadRecordError, CategorySettings

from oracles import reference
from support.builders.ad_campaigns import (
    generate_line_item,
    generate_three_advertisers,
    learn_shop_record,
    make_shop_event,
)


@pytest.fixture(scope="module")
def ads():
    return Ads(generate_three_advertisers()[::-1])


@pytest.fixture(scope="module")
def oracle_outputs():
    return reference.compute_ads_scores(generate_three_advertisers())


@pytest.mark.parametrize(
    ("list_records", "output_name", "id_field"),
    [
        (Ads.users, "user-scores", "user_id"),
        (Ads.line_items, "line-item-scores", "line_item_id"),
        (Ads.advertisers, "advertiser-scores", "advertiser_id"),
    ],
)
def test_the_scores_are_the_oracles_in_order_of_id(ads, oracle_outputs, list_records, output_name, id_field):
    expected = oracle_outputs[output_name]
    records = list_records(ads)
    assert records
    assert [(record["category"], record[id_field]) for record in records] == sorted(expected)
    assert [record["score"] for record in records] == pytest.approx(
        [expected[key]["score"] for key in sorted(expected)]
    )


@pytest.mark.parametrize("build_table", [list, pd.DataFrame, lambda rows: pl.DataFrame(rows, infer_schema_length=None)])
def test_additional_columns_are_features_in_any_type_of_table(build_table):
    nested_events = []
    flat_events = []
    for index, event in enumerate(generate_line_item("a", 900)):
        features = event.pop("features") | {"visits": index % 3 or None}
        nested_events.append(event | {"features": features})
        flat_events.append(event | features)
    expected = learn_shop_record(nested_events)
    assert expected["segments"]
    assert learn_shop_record(build_table(flat_events)) == expected
    assert learn_shop_record(build_table(nested_events)) == expected


@pytest.mark.parametrize(
    ("invalid_fields", "message"),
    [
        ({"line_item_id": None}, "row 1: line_item_id: required"),
        ({"type": "void"}, "row 1: event_id: required"),
        ({"cost": -1}, "row 1: cost: expected a number"),
        ({"features": [1]}, "row 1: features: expected a mapping"),
        ({"colour": object()}, "row 1: features: "),
    ],
)
def test_an_invalid_event_is_rejected_with_its_row_and_field(invalid_fields, message):
    event = make_shop_event(0, "click", cost=1, features={"os": "ios"})
    with pytest.raises(BadRecordError, match=message):
        Ads([event, event | invalid_fields])


def test_an_unknown_category_is_an_error(ads):
    with pytest.raises(ValueError, match="category: expected one of"):
        ads.segments("toys")


def test_a_line_item_without_an_advertiser_is_an_error(ads):
    with pytest.raises(ValueError, match="advertiser_id: required"):
        ads.segments("shop", None, "a1")


def test_matching_an_unknown_user_without_features_is_an_error(ads):
    with pytest.raises(ValueError, match="user_id"):
        ads.match("shop", user_id="nobody")


def test_no_events_give_no_scores():
    assert Ads([]).users() == []


def test_a_category_overrides_only_the_settings_that_it_sets():
    settings = AdsSettings(min_conversions=9, categories={"toys": CategorySettings(min_reach=0)})
    toy_settings = settings.resolve_for_scope("toys")
    assert (toy_settings.min_reach, toy_settings.min_conversions) == (0, 9)
    assert settings.resolve_for_scope("travel").min_reach == 50
