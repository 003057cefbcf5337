"""Lists every rejected row of a `replay` that accepted nothing, and so writes no dead letters."""

from dataclasses import dataclass

import msgspec

from ...streams.inputs.dead_letters import DeadLetter, get_rejection_cause
from ..console import escape_control_characters, stderr
from .input_reader import MAX_PRINTED_REJECTIONS

_decode_dead_letter = msgspec.json.Decoder(DeadLetter).decode


@dataclass(slots=True)
class _RowRange:
    file_name: str | int
    cause: str
    first_reason: str
    first_line: str | int
    last_line: str | int
    row_count: int = 0

    def format_line(self) -> str:
        if self.row_count == 1:
            return f"{self.file_name}:{self.first_line}: {self.first_reason}"
        return (
            f"{self.file_name}:{self.first_line}-{self.last_line}: {self.first_reason} "
            f"(the first of {self.row_count:,} rows with this cause)"
        )


class RejectedRowRanges:
    """Merges consecutive rows with one cause into a range, so a wrong format in a million rows prints one line."""

    def __init__(self) -> None:
        self._ranges: list[_RowRange] = []

    def add_dead_letter(self, encoded_dead_letter: bytes) -> None:
        dead_letter = _decode_dead_letter(encoded_dead_letter)
        file_name, line_number = dead_letter.source
        cause = get_rejection_cause(dead_letter.reason)
        if not self._ranges or (self._ranges[-1].file_name, self._ranges[-1].cause) != (file_name, cause):
            self._ranges.append(_RowRange(file_name, cause, dead_letter.reason, line_number, line_number))
        self._ranges[-1].last_line = line_number
        self._ranges[-1].row_count += 1

    def print_ranges(self) -> None:
        """Print each range with the reason of its first row, unless `InputReader.read_events` has printed every row."""
        if sum(row_range.row_count for row_range in self._ranges) <= MAX_PRINTED_REJECTIONS:
            return
        stderr.print("All refused rows:")
        for row_range in self._ranges:
            # There may be one range for each row, and Rich is too slow for that many lines.
            print(escape_control_characters(row_range.format_line()), file=stderr.file)
