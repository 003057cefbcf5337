"""Tests the dead letters of a `replay` against erasures. A CSV row's header is read from its file, if that exists."""

import gzip
import shutil
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import msgspec

from ...streams.engine.dead_letter_filter import DeadLetterFilter
from ...streams.inputs.dead_letters import DeadLetter
from ...streams.inputs.files.delimited import read_table
from ...streams.inputs.files.line_blocks import FileReadError
from ...streams.inputs.files.reader import DELIMITED_SUFFIXES, get_format_suffix

_decode_dead_letter = msgspec.json.Decoder(DeadLetter).decode


class FileDeadLetterFilter:
    """Applies a `DeadLetterFilter` to dead letters whose `source` is a file's name and a line number."""

    def __init__(self, dead_letter_filter: DeadLetterFilter) -> None:
        self._filter = dead_letter_filter
        self._get_column_names = cache(self._read_column_names)

    def redact_dead_letter(self, dead_letter: DeadLetter) -> DeadLetter | None:
        """Return what may be shown of `dead_letter`, or None."""
        if not self._filter.has_erasures:
            return dead_letter
        column_names = self._get_column_names(str(dead_letter.source[0])) if len(dead_letter.source) == 2 else []
        return self._filter.redact_dead_letter(dead_letter, column_names=column_names)

    def copy_dead_letters(self, input_file: IO[bytes], output_file: IO[bytes]) -> int:
        """Copy what may be shown of the JSON Lines, and return the number of lines that are left out."""
        if not self._filter.has_erasures:
            shutil.copyfileobj(input_file, output_file)
            return 0
        erased_count = 0
        for line in input_file:
            if redacted := self.redact_dead_letter(_decode_dead_letter(line)):
                output_file.write(msgspec.json.encode(redacted) + b"\n")
            else:
                erased_count += 1
        return erased_count

    def _read_column_names(self, file_name: str) -> list[str]:
        """Return the header of a delimited file, or no names for any other file."""
        path = Path(file_name)
        with suppress(FileReadError, OSError, EOFError, ValueError, zlib.error):
            if get_format_suffix(path) in DELIMITED_SUFFIXES and path.is_file():
                open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
                with open_file(path, "rb") as stream:
                    header, _ = read_table(stream, self._filter.count_declared_columns)
                    return header.names
        return []
