"""The commands `audit ads` and `audit serving`: their two sources, and their output."""

import json

import pytest

from marketrank.models import Ads, Serving

from support.builders.audiences import (
    generate_proxy_campaign,
    index_groups,
    make_alternating_groups,
    make_job_displays,
    make_user_displays,
)
from support.builders.displays import make_display
from support.embedded import score_batches
from support.events import DAY_MS, START_MS, write_json_lines

USER_COUNT = 600
GROUPS = make_alternating_groups(USER_COUNT)
TOPICS = {"ads": "ad-events", "serving": "displays"}
EVENTS = {
    "ads": generate_proxy_campaign(USER_COUNT),
    "serving": make_job_displays(placement="jobs") + make_user_displays(0, {"news": 2}, placement="home"),
}


@pytest.fixture(autouse=True)
def groups_path(tmp_path):
    path = tmp_path / "groups.csv"
    path.write_text("user_id,sex\n" + "".join(f"{user_id},{values['sex']}\n" for user_id, values in GROUPS.items()))
    return path


@pytest.fixture
def run_audit(invoke_command, tmp_path):
    """Return a function that audits a domain. An argument that is a list of events is written to a file."""

    def audit_domain(domain_name, *arguments):
        arguments = [
            write_json_lines(tmp_path / f"{index}.jsonl", argument) if isinstance(argument, list) else argument
            for index, argument in enumerate(arguments)
        ]
        return invoke_command("audit", domain_name, "--groups", "groups.csv", *arguments)

    return audit_domain


def list_lines(result):
    assert result.exit_code == 0, result.stderr
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(("domain_name", "model_class"), [("ads", Ads), ("serving", Serving)])
def test_files_a_state_and_the_library_give_one_report_without_erased_users(
    run_audit, tmp_path, domain_name, model_class
):
    events = EVENTS[domain_name]
    erasures = [{"ts": START_MS + DAY_MS, "subject": "user", "id": "u3"}]
    score_batches(tmp_path / "state", [(TOPICS[domain_name], events), ("erasures", erasures)], "shards=2")
    expected = model_class([event for event in events if event["user_id"] != "u3"]).audit(GROUPS)
    assert expected["flagged"]
    assert json.loads(run_audit(domain_name, events, erasures, "--json").stdout) == expected
    assert json.loads(run_audit(domain_name, "--state", "state", "--json").stdout) == expected


def test_a_state_is_audited_by_its_published_rules_under_any_settings(run_audit, tmp_path):
    score_batches(tmp_path / "state", [("ad-events", EVENTS["ads"])], "shards=1")
    result = run_audit("ads", "--state", "state", "--json", "--set", "ads.protected_features=shelf")
    target = json.loads(result.stdout)["segments"][0]
    assert (target["text"], index_groups(target, "users")) == ("shelf = b", {"f": 30, "m": 270})


def test_a_published_rule_may_use_a_feature_beyond_those_that_learning_reads(run_audit, tmp_path, monkeypatch):
    score_batches(tmp_path / "state", [("ad-events", EVENTS["ads"])], "shards=1")
    monkeypatch.setattr("marketrank.models.ads.segments.pair_dataset.MAX_FEATURES", 0)
    target = json.loads(run_audit("ads", "--state", "state", "--json").stdout)["segments"][0]
    assert index_groups(target, "users") == {"f": 30, "m": 270}


def test_the_groups_are_not_stored_in_the_state(run_audit, tmp_path, groups_path):
    score_batches(tmp_path / "state", [("displays", EVENTS["serving"])], "shards=1")
    groups_path.write_text("user_id,faith\nu0,zoroastrian\nu1,none\n")
    assert "zoroastrian" in run_audit("serving", "--state", "state").stdout
    assert not any(b"zoroastrian" in path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file())


@pytest.mark.parametrize("domain_name", TOPICS)
def test_a_state_without_such_events_has_nothing_to_compare(run_audit, tmp_path, domain_name):
    score_batches(tmp_path / "state", [], "shards=1")
    assert list_lines(run_audit(domain_name, "--state", "state"))[0].endswith("there is nothing to compare.")


def test_a_flagged_rule_is_printed_once_with_its_text_and_its_shares(run_audit):
    lines = list_lines(run_audit("ads", EVENTS["ads"]))
    assert lines[:2] == ["Flagged: 12 of 12 segments, in 24 tests.", "Likely proxies: shelf (in 2 rules)"]
    assert lines.count("target shelf = b") == 1
    assert lines[lines.index("target shelf = b") + 1 :][:4] == [
        "300 of 600 users in category shop (also in 5 other scopes)",
        "sex users share 95% interval audience ratio",
        "f 30 10.0% 7.1% to 13.9% 50.0% 0.11 !",
        "m 270 90.0% 86.1% to 92.9% 50.0% 9.00 !",
    ]


def test_among_many_items_and_groups_the_flagged_come_first_within_80_columns(run_audit, groups_path):
    rows = [f"u{user},{'fm'[user % 2]},a rather long name of region {user // 2 % 23}\n" for user in range(200)]
    groups_path.write_text("user_id,sex,region\n" + "".join(rows))
    displays = [row for user in range(200) for row in make_user_displays(user, {f"a{user // 2}": 1}, placement="a")]
    result = run_audit("serving", displays + make_job_displays(placement="z" * 100))
    titles = [line for line in list_lines(result) if line.startswith("item ")]
    assert (titles[:2], len(titles)) == (["item assistant", "item executive"], 22)
    assert "… and 80 more." in list_lines(result)
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_control_characters_and_markup_are_printed_literally(run_audit, groups_path):
    groups_path.write_text(groups_path.read_text().replace("sex", "[/b]\x07").replace(",f", ",[/i]\x1b[2J"))
    displays = make_job_displays(placement="[/u]\x1b") + make_user_displays(0, {"[/s]\x07": 1})
    output = run_audit("serving", displays).stdout
    assert [text for text in ("[/b]\\x07", "[/i]\\x1b[2J", "[/u]\\x1b", "[/s]\\x07") if text not in output] == []


def test_groups_that_match_no_user_are_not_reported_as_fair(run_audit, groups_path):
    groups_path.write_text("user_id,sex\n0,f\n1,m\n")
    lines = list_lines(run_audit("serving", EVENTS["serving"]))
    assert lines[0].startswith("Nothing could be compared")
    assert lines[-1] == "Listed users with no events in the window, and so left out: 2 of 2."


def test_the_groups_file_may_be_saved_by_a_spreadsheet(run_audit, groups_path):
    groups_path.write_bytes("\ufeffSex;User ID\r\nf; u0 \r\n;\r\nm;u1\r\n;u2\r\n".encode())
    item = json.loads(run_audit("serving", make_job_displays(), "--json").stdout)["items"][0]
    assert index_groups(item, "audience_users") == {"f": 1, "m": 1, None: 198}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("worker_id,sex\na,f\n", "groups.csv, line 1: expected a user_id column, got 'worker_id', 'sex'"),
        ("user_id,sex\na,f\na,m\n", "groups.csv, line 3: user 'a' has sex 'm' here, but 'f' on line 2"),
        (f"user_id,sex\n{'a' * 2000},f\n", "groups.csv: row 0: user_id: expected an id of at most"),
    ],
    ids=["no id column", "conflict", "long id"],
)
def test_an_invalid_groups_file_exits_2_with_the_cause(run_audit, groups_path, content, message):
    groups_path.write_text(content)
    result = run_audit("serving", EVENTS["serving"])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_events_outside_the_window_and_without_a_user_are_counted(run_audit):
    left_out = [make_display("a", False, placement="jobs", ts=ts) for ts in (START_MS, START_MS - 90 * DAY_MS)]
    result = run_audit("serving", EVENTS["serving"] + left_out)
    assert "older than the window are not audited: 1. To include them, raise serving.window_days" in result.stderr
    assert list_lines(result)[-1] == "Displays with no user_id, and so left out: 1."


def test_rejected_rows_give_exit_code_3_and_the_others_are_audited(run_audit):
    result = run_audit("serving", [*EVENTS["serving"], make_display("a", "perhaps")], "--json")
    assert (result.exit_code, json.loads(result.stdout)["flagged"]) == (3, 2)
