"""Errors for invalid values, and the only code that parses the text of msgspec's errors.

msgspec exposes the details of an error only in its message. If an upgrade rewords one, this module's tests fail.
"""

import re
from typing import NamedTuple

import msgspec

MISSING_REASON = "required, but missing"

_MISSING_FIELD_PREFIX = "Object missing required field "
_SYNTAX_ERROR_OFFSET = re.compile(r"malformed.*\(byte (\d+)\)")


class InvalidValueError(Exception):
    """One field of one event has an invalid value. The message states what was expected and what was given."""


class ValidationIssue(NamedTuple):
    """The parts of a `msgspec.ValidationError`."""

    field_path: str
    """The path of the invalid or missing field, such as `skills[0]`. Empty if the top-level value is invalid."""
    reason: str
    """The rejection reason to show after `field_path`."""
    expected: str
    """The expected type or constraint, without the given value. For other errors, the message without its path."""
    is_unknown_field: bool
    is_invalid_enum: bool


def parse_validation_error(error: msgspec.ValidationError) -> ValidationIssue:
    """Split the message of `error` into its parts.

    >>> issue = parse_validation_error(msgspec.ValidationError("Expected `int`, got `str` - at `$.job.id`"))
    >>> issue.field_path, issue.reason, issue.expected
    ('job.id', 'expected int, got str', 'int')
    """
    message, _, field_path = str(error).replace("`", "").partition(" - at $.")
    if message.startswith(_MISSING_FIELD_PREFIX):
        field_path = message.removeprefix(_MISSING_FIELD_PREFIX)
        reason = MISSING_REASON
    else:
        reason = message[0].lower() + message[1:]
    return ValidationIssue(
        field_path=field_path,
        reason=reason,
        expected=message.partition(" - at ")[0].partition(", got ")[0].removeprefix("Expected "),
        is_unknown_field=message.startswith("Object contains unknown field"),
        is_invalid_enum=message.startswith("Invalid enum value"),
    )


def find_syntax_error_offset(error: Exception) -> int | None:
    """Return the byte offset at which msgspec found malformed JSON, or None if `error` is of another kind."""
    match = _SYNTAX_ERROR_OFFSET.search(str(error))
    return int(match[1]) if match else None
