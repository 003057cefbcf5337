"""A dead letter records a rejected input record and the reason for its rejection."""

import re
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

DEAD_LETTER_TOPIC = "dead-letters"
MAX_ORIGINAL_BYTES = 600_000
"""A longer original record is truncated."""
REDRIVEN_REASON = "re-driven"
"""The reason of an empty dead letter, which marks the record under its key as accepted by a later redrive."""

_PREVIEW_BYTES = 2000
_VALUE_SUFFIX = re.compile(r", got .*| \(byte \d+\)", re.DOTALL)
_INLINE_VALUE = re.compile(r"(?<= )('.*'|\".*\"|(?<=: )[\d.]+(?= )|(?<=advertiser ).*)", re.DOTALL)

OriginalBytes = Annotated[bytes, Meta(description="The original")]


# The docstring is published as the description in the JSON Schema.
class DeadLetter(msgspec.Struct):
    """A refused record. `text` is its start, for people."""

    source: tuple[str | int, ...]
    reason: str
    text: str
    bytes: OriginalBytes
    size: int
    cut: bool


class DeadLetterPage(NamedTuple):
    """The newest dead letters that may be shown, newest first."""

    dead_letters: list[DeadLetter]
    erased_count: int
    """How many were passed over on the way, because they name an erased person."""


def create_dead_letter(source: tuple[str | int, ...], original: bytes, reason: str) -> DeadLetter:
    """Return the dead letter of the `original` record, which `source` locates, for example by file and line."""
    return DeadLetter(
        source=source,
        reason=reason,
        text=original[:_PREVIEW_BYTES].decode(errors="replace"),
        bytes=original[:MAX_ORIGINAL_BYTES],
        size=len(original),
        cut=len(original) > MAX_ORIGINAL_BYTES,
    )


def encode_dead_letter(source: tuple[str | int, ...], original: bytes, reason: str) -> tuple[bytes, bytes]:
    """Return the key and the value of the result of `create_dead_letter`."""
    return msgspec.json.encode(source), msgspec.json.encode(create_dead_letter(source, original, reason))


def get_rejection_cause(reason: str) -> str:
    """Return `reason` without the value that it quotes, so that rejections can be grouped.

    >>> get_rejection_cause("cost: expected a number from 0 to 9, got '-1'")
    'cost: expected a number from 0 to 9'
    >>> get_rejection_cause("ts: '1/2/2026' may have the day or the month first")
    'ts: … may have the day or the month first'
    """
    return _INLINE_VALUE.sub("…", _VALUE_SUFFIX.sub("", reason))
