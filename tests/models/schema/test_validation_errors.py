"""The adapter for msgspec's error messages, on errors that the installed msgspec raises."""

from typing import Annotated, Literal

import msgspec
import pytest

from marketrank.models.schema.validation_errors import find_syntax_error_offset, parse_validation_error


class ExampleRecord(msgspec.Struct, forbid_unknown_fields=True):
    count: Annotated[int, msgspec.Meta(ge=1)]
    tags: list[str] = []
    mode: Literal["text", "json"] = "text"


def parse_issue(value):
    with pytest.raises(msgspec.ValidationError) as raised:
        msgspec.convert(value, ExampleRecord)
    return parse_validation_error(raised.value)


@pytest.mark.parametrize(
    ("value", "field_path", "reason"),
    [
        ({}, "count", "required, but missing"),
        ({"count": "1"}, "count", "expected int, got str"),
        ({"count": 1, "tags": ["a", 2]}, "tags[1]", "expected str, got int"),
        ([], "", "expected object, got array"),
    ],
)
def test_an_issue_has_the_field_path_and_the_reason(value, field_path, reason):
    issue = parse_issue(value)
    assert (issue.field_path, issue.reason) == (field_path, reason)


@pytest.mark.parametrize(("count", "expected"), [("1", "int"), (0, "int >= 1")])
def test_an_issue_has_the_expectation_without_the_value(count, expected):
    assert parse_issue({"count": count}).expected == expected


@pytest.mark.parametrize(
    ("fields", "is_unknown_field", "is_invalid_enum"),
    [({"other": 1}, True, False), ({"mode": "xml"}, False, True), ({"tags": 1}, False, False)],
)
def test_unknown_fields_and_invalid_enum_values_are_recognized(fields, is_unknown_field, is_invalid_enum):
    issue = parse_issue({"count": 1} | fields)
    assert (issue.is_unknown_field, issue.is_invalid_enum) == (is_unknown_field, is_invalid_enum)


@pytest.mark.parametrize(("payload", "offset"), [(b'{"a": NaN}', 6), (b'{"a": ', None)])
def test_only_malformed_json_has_a_syntax_error_offset(payload, offset):
    with pytest.raises(msgspec.DecodeError) as raised:
        msgspec.json.decode(payload)
    assert find_syntax_error_offset(raised.value) == offset
