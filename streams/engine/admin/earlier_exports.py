"""Reads the erasures in an export that was written before erasures covered linked events, with their old meaning.

Such a line has no `covers_linked_events`, and so would cover them as a new erasure does. Today's exports always have
that field.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from ...inputs.field_mapping import DecodedBatch
from ...inputs.sources import Source
from ..removal.erasures import ERASURES
from .clock_file import CLOCK_FILE_STEM

_SUFFIXES = (".jsonl", ".jsonl.gz")
_EARLIER_LINE = re.compile(rb'\A(\{"ts":"[\dT:-]+\.\d{3}Z","subject":"[a-z]+","id_sha256":"[0-9a-f]{64}")\}\s*\Z')


class ExportedErasureSource(Source):
    """Decodes the erasure file of an export of any release. A line that a user has added is a new erasure."""

    def decode_json(self, payloads: Sequence[bytes], now_ms: int) -> DecodedBatch:
        """Decode JSON objects, after making the meaning of each line of an earlier export explicit."""
        payloads = [_EARLIER_LINE.sub(rb'\1,"covers_linked_events":false}', payload) for payload in payloads]
        return super().decode_json(payloads, now_ms)


def is_exported_erasure_file(path: Path) -> bool:
    """Return whether `path` is named as an export's erasure file, and is beside a clock file."""
    has_expected_name = any(path.name == ERASURES.topic + suffix for suffix in _SUFFIXES)
    return has_expected_name and any(path.with_name(CLOCK_FILE_STEM + suffix).exists() for suffix in _SUFFIXES)
