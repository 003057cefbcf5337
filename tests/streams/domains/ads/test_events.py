"""How refunds are parsed, stored and exported."""

import json

import pytest

from marketrank.state import frame_codec
from marketrank.streams.domains.ads.events import AD_EVENTS
from marketrank.streams.engine.admin.export import encode_events

from oracles.golden import get_column
from support.builders.ad_campaigns import ADS_ONLY, ORDER_EVENTS, make_click, make_conversion
from support.commands import replay_files
from support.events import decode_events, parse_records


def test_a_csv_file_may_format_a_refund_in_several_ways(tmp_path):
    refunds = ["-20", "-20,00", "-$20.00", "$-20.00", "($20.00)", "(20)", "\u221220,00 €"]
    rows = [
        f'2026-01-01T10:00:00Z,conversion,u,adv,c,{index},"{value}"'
        for index, refund in enumerate(refunds)
        for value in ("50", refund)
    ]
    path = tmp_path / "in.csv"
    path.write_text("\n".join(["ts,type,user_id,advertiser_id,category,line_item_id,value", *rows]))
    values = get_column(parse_records(replay_files(tmp_path, path, settings=ADS_ONLY), "line-item-scores"), "value")
    assert list(values.values()) == [30] * len(refunds)


@pytest.mark.parametrize("value", [-20, -0.000001, -0.0000001])
def test_an_export_preserves_a_refund(value):
    frame = decode_events("ad-events", [make_conversion(0, value)])
    [exported] = map(json.loads, encode_events(AD_EVENTS, frame))
    assert exported["value"] < 0
    assert decode_events("ad-events", [exported])["value"] == frame["value"]


@pytest.mark.parametrize(
    ("event", "expected_format"),
    [(make_conversion(0, -20), 2), (make_conversion(0, None), 1), (make_click(0, value=-20), 1)],
)
def test_only_a_frame_with_a_refund_has_format_2(event, expected_format):
    [(_, _, blob)] = AD_EVENTS.encode_journal_records(decode_events("ad-events", [*ORDER_EVENTS, event]), 1)
    assert frame_codec.get_frame_format([blob]) == expected_format
