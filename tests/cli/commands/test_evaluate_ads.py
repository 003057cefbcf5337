"""The command `evaluate ads`: its JSON, its predictions, its terminal output and its HTML page."""

import csv
import json

import pytest

from marketrank.cli.reports.ads_html import render_html_report
from marketrank.cli.reports.ads_terminal import print_report
from marketrank.models import Ads
from marketrank.models.ads.evaluation.backtest import PREDICTION_FIELDS

from support.builders.ad_campaigns import generate_backtest_campaign
from support.events import DAY_MS, START_MS, write_json_lines
from support.in_process_cli import invoke_command  # noqa: F401
from support.web.report_pages import MARKUP_STRINGS, get_row_cells, open_report  # noqa: F401


@pytest.fixture(scope="module")
def events():
    return generate_backtest_campaign()


@pytest.fixture(scope="module")
def ads(events):
    return Ads(events)


@pytest.fixture
def evaluate_events(invoke_command, tmp_path):  # noqa: F811
    def invoke_evaluate(events, *options):
        return invoke_command("evaluate", "ads", write_json_lines(tmp_path / "ads.jsonl", events), *options)

    return invoke_evaluate


@pytest.fixture(scope="module")
def markup_report():
    """A report whose category, feature and levels are named with markup."""
    aliases = dict(zip(("shop", "os", "ios", "linux"), MARKUP_STRINGS, strict=True))
    return Ads(generate_backtest_campaign(aliases=aliases)).evaluate()


@pytest.fixture
def page(open_report, markup_report):  # noqa: F811
    return open_report(render_html_report(markup_report, MARKUP_STRINGS))


def test_the_json_is_the_librarys_report(evaluate_events, events, ads):
    result = evaluate_events(events[::-1], "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (0, ads.evaluate())


def test_the_predictions_are_the_librarys_with_spreadsheet_formulas_escaped(evaluate_events, events, ads, tmp_path):
    assert evaluate_events(events[::-1], "--predictions", tmp_path / "rows.csv").exit_code == 0
    predictions = [dict(zip(PREDICTION_FIELDS, row, strict=True)) for row in ads.predictions()]
    assert predictions
    written = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    expected = [("'" + row["user_id"], row["rule"]) for row in predictions]
    assert [(row["user_id"], row["rule"]) for row in written] == expected


def test_the_terminal_shows_the_conclusion_first_and_lists_what_was_omitted(evaluate_events, events):
    expired_event = events[0] | {"ts": START_MS - 73 * DAY_MS}
    small_category = generate_backtest_campaign(user_count=60, aliases={"shop": "toys\x1b[2J"})
    result = evaluate_events([*events, expired_event, *small_category])
    assert result.stdout.splitlines()[1].startswith("Yes: the best tenth converts at 3.")
    printed = " ".join(result.stdout.split())
    assert "leaves out 1 older event: set ads.window_days=100" in printed
    assert "Not tested: toys\\x1b[2J" in printed
    assert "os = ios target" in printed


@pytest.fixture
def exclusion_report(markup_report):
    """`markup_report` with one exclusion, whose feature, level and reason are markup."""
    feature, level, _, reason = MARKUP_STRINGS
    exclusion = {"feature": feature, "level": level, "cause": "rare_level", "attribute": "health", "reason": reason}
    return markup_report | {"categories": [markup_report["categories"][0] | {"exclusions": [exclusion]}]}


def test_the_terminal_gives_the_reason_for_an_exclusion(exclusion_report, capsys):
    feature, level, _, reason = MARKUP_STRINGS
    print_report(exclusion_report)
    assert f"Never used: {feature} has {level} ({reason})" in " ".join(capsys.readouterr().out.split())


def test_the_page_gives_the_reason_for_an_exclusion(exclusion_report, open_report):  # noqa: F811
    feature, level, _, reason = MARKUP_STRINGS
    page = open_report(render_html_report(exclusion_report, ["ads.jsonl"]))
    card = page.locator("figure").filter(has=page.get_by_role("heading", name="Never used"))
    assert card.locator("bdi").all_text_contents() == [f"{feature} has {level}", reason]


def test_with_no_testable_category_the_command_fails_with_the_reason(evaluate_events, events):
    result = evaluate_events(events, "--set", "ads.window_days=1")
    assert result.exit_code == 2
    assert "rules need 30" in result.stderr
    assert "set ads.window_days=27" in result.stderr


def test_the_page_shows_markup_in_names_as_text(page, markup_report):
    assert page.title() == "Ads backtest"
    assert page.get_by_role("heading", name=f"Segments for {MARKUP_STRINGS[0]}").is_visible()
    segments = markup_report["categories"][0]["segments"]
    assert segments
    assert page.locator(".rule").all_text_contents() == [segment["text"] for segment in segments]


def test_the_page_shows_each_leaf_under_its_path_in_the_tree(page, markup_report):
    segments = markup_report["categories"][0]["segments"]
    assert segments
    for rank, segment in enumerate(segments, 1):
        leaf = page.locator(".leaf").filter(has_text=f"{rank}. {segment['verdict']}")
        assert f"{segment['promised']['value']:.1%} → {segment['realised']['value']:.1%}" in leaf.inner_text()
        assert leaf.locator("xpath=ancestor::li/bdi").all_text_contents() == segment["path"]


def test_the_page_has_a_table_of_the_lift_curves(page, markup_report):
    points = markup_report["lift"]["literal"].values()
    expected = ["{value:.2f} {low:.2f} to {high:.2f}".format(**point) for point in points]
    assert get_row_cells(page, "Reach curves", "Thesis CART") == expected


def test_the_page_fits_a_phone_screen(page):
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
