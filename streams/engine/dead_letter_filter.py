"""Decides whether a dead letter names an erased person, and so must be withheld.

Only hashes of the erased ids are stored, and a rejected record may have any syntax. So the record is split into values,
and each value that could be a person's id is looked up:

1. A value in a subject's field, such as `worker_id` or a source's path for it, is looked up whole, for that subject.
2. If the record names its event's own subject in that way, its other id fields name other things. The rest of the
   record is searched for distinctive ids, but not for one such as `1`, which could as well be a position or a price.
3. Otherwise distinctive ids count anywhere, and the others as whole values of the fields that no event has.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ...models.columnar.frame import HOUR_MS
from ...models.schema.fields import MAX_ID_BYTES, IdField, TimestampField
from ...models.schema.stream_time import NEVER
from ...models.schema.validation_errors import InvalidValueError
from ..config.settings import Settings
from ..inputs.dead_letters import DeadLetter, DeadLetterPage, get_rejection_cause
from ..inputs.field_paths import parse_path
from ..inputs.lenient_fields import strip_zero_fraction
from ..inputs.record_values import (
    WIRE_HEADER_BYTES,
    RecordValue,
    flatten_record,
    parse_json_record,
    scan_avro_data,
    scan_malformed_text,
    split_table_row,
)
from ..inputs.sources import normalize_column_name
from ..wall_clock import get_wall_time_ms
from .domain_registry import DomainRegistry
from .removal.erasure_records import SUBJECTS, ScopeKey
from .removal.erasure_set import ErasureSet
from .removal.erasures import ERASURES

_MIN_DISTINCTIVE_NUMBER = 100_000
_AMBIGUOUS_ID = re.compile(r".|-?\d{1,5}([.,]\d+)?", re.DOTALL)
_WORD_PATTERNS = (re.compile(r"[\w@.+-]+"), re.compile(r"""[^\s"'\\,;|{}\[\]<>]+"""), re.compile(r"""[^"'\\]+"""))
_MAX_CACHED_PATHS = 4096
_REDACTED_TEXT = "(not shown: this refused erasure names a person who has another erasure)"
_EXCERPT_BYTES = 4096
"""Splitting costs up to 10 ms a kilobyte, so it is limited to this much at each end. It covers a letter's `text`."""

AvroDecoder = Callable[[bytes], Any]
"""Returns the record in a payload, or raises ValueError."""


class _Field(NamedTuple):
    """What the path of a value says about it. A path that no event kind or source reads has the defaults."""

    subjects: frozenset[str] = frozenset()
    is_declared: bool = False
    is_id: bool = False


class DeadLetterFilter:
    """Tests dead letters against `erasures`, by the fields of every event kind and the paths of every source."""

    def __init__(self, erasures: ErasureSet, settings: Settings, domains: DomainRegistry) -> None:
        self._erasures = erasures
        self._erased_subjects = {arrival.subject for arrival in erasures.arrivals}.intersection(SUBJECTS)
        self._subject_keys: set[str] = set()  # The last key of each path of a subject's field.
        self._kinds = {topic: domains.event_kinds[topic] for topic in domains.by_topic}
        self._main_subjects = {subject for kind in self._kinds.values() for subject in kind.erasure_fields}
        self._erasure_sources = {
            name: source for name, source in settings.sources.items() if source.kind == ERASURES.topic
        }
        self._topic_prefix = f"{settings.app_id}."
        self._fields: defaultdict[str, _Field] = defaultdict(_Field)  # By normalized path.
        self._mapped_ids: defaultdict[str, set[str]] = defaultdict(set)
        for kind in self._kinds.values():
            subjects = {name: subject for subject, name in (kind.erasure_fields | kind.blanking_fields).items()}
            sources = [source for source in settings.sources.values() if source.kind == kind.topic]
            for name, field_type in kind.fields.items():
                for path in (name, *(source.fields[name] for source in sources if name in source.fields)):
                    self._declare_path(path, subjects.get(name), is_id=isinstance(field_type, IdField))
            for source in sources:
                for name in subjects:
                    for original_id, mapped_id in source.values.get(name, {}).items():
                        self._mapped_ids[original_id.strip()].add(str(mapped_id))
        key_patterns = "|".join(re.escape(key).replace("_", "[ _-]?") for key in sorted(self._subject_keys))
        member_pattern = rf'"(?:{key_patterns})"\s*+:\s*+\[?(?:"(?:[^"\\]|\\.){{0,{MAX_ID_BYTES}}}+"?|[\d.-]++)'
        self._subject_member_pattern = re.compile(member_pattern.encode(), re.IGNORECASE)
        self._get_field = lru_cache(_MAX_CACHED_PATHS)(self._find_field)

    @property
    def has_erasures(self) -> bool:
        return bool(self._erased_subjects)

    def count_declared_columns(self, column_names: list[str]) -> int:
        """Return how many of `column_names` an event kind or a source reads, by which a header is recognized."""
        return sum(self._get_field((name,)).is_declared for name in set(column_names))

    def redact_dead_letter(
        self, dead_letter: DeadLetter, *, column_names: Sequence[str] = (), decode_avro: AvroDecoder | None = None
    ) -> DeadLetter | None:
        """Return `dead_letter` itself if it names no erased person, and otherwise None.

        A rejected erasure may ask for more than the stored ones do, so it must not go unseen. Of that, a copy with only
        the position and the cause is returned.
        """
        if not self.is_erased(dead_letter, column_names=column_names, decode_avro=decode_avro):
            return dead_letter
        if not self._is_erasure(dead_letter, column_names):
            return None
        cause = get_rejection_cause(dead_letter.reason)
        return DeadLetter(dead_letter.source, cause, _REDACTED_TEXT, b"", dead_letter.size, cut=True)

    def is_erased(
        self, dead_letter: DeadLetter, *, column_names: Sequence[str] = (), decode_avro: AvroDecoder | None = None
    ) -> bool:
        """Return whether `dead_letter` names an erased person. `column_names` are the header of a row from a table."""
        if not self.has_erasures:
            return False
        values, is_well_formed = self._split_record(
            dead_letter.bytes or dead_letter.text.encode(), column_names, decode_avro
        )
        time_ms, scope = self._locate_event(dead_letter, values) if is_well_formed else (NEVER, None)
        return any(
            self._erasures.get_erased_until_ms(subject, subject_id, scope) >= max(time_ms, NEVER + 1)
            for subject, subject_id in self._list_candidates(values)
            # No id has an unpaired surrogate, which could not be hashed.
            if 0 < len(subject_id) <= MAX_ID_BYTES and subject_id.encode(errors="ignore").decode() == subject_id
        )

    def select_page(
        self, dead_letters: Iterable[DeadLetter], limit: int, decode_avro: AvroDecoder | None = None
    ) -> DeadLetterPage:
        """Return the first `limit` of `dead_letters` that are not withheld. Blocks, so call it on a thread."""
        selected = []
        erased_count = 0
        for dead_letter in dead_letters:
            if len(selected) == limit:
                break
            if redacted := self.redact_dead_letter(dead_letter, decode_avro=decode_avro):
                selected.append(redacted)
            else:
                erased_count += 1
        return DeadLetterPage(selected, erased_count)

    def _is_erasure(self, dead_letter: DeadLetter, column_names: Sequence[str]) -> bool:
        """Return whether the record is an erasure: by its topic or source, or in any file by its field `subject`."""
        origin = str(dead_letter.source[0])
        if origin.removeprefix(self._topic_prefix) == ERASURES.topic:
            return True
        for name, source in self._erasure_sources.items():
            if origin in (name, *source.topics) or any(map(Path(origin).absolute().match, source.files)):
                return True
        values, _ = self._split_record(dead_letter.bytes, column_names, None)
        names = {_join_keys(value.keys) for value in values}
        return "subject" in names and not names.isdisjoint(("id", "idsha256"))

    def _split_record(
        self, payload: bytes, column_names: Sequence[str], decode_avro: AvroDecoder | None
    ) -> tuple[list[RecordValue], bool]:
        """Like `_split_payload`. Of a long record, it returns the values at both ends and those in subjects' fields."""
        if decode_avro and payload.startswith(b"\0"):
            with suppress(ValueError):
                return list(flatten_record(decode_avro(payload))), False
        if len(payload) <= 2 * _EXCERPT_BYTES:
            return _split_payload(payload, column_names)
        values = split_table_row(payload.decode(errors="replace"), column_names) if column_names else []
        if values and values[0].keys:
            return values, False
        excerpts = {payload[:_EXCERPT_BYTES], payload[-_EXCERPT_BYTES:]}
        values = [value for excerpt in excerpts for value in _split_payload(excerpt, ())[0]]
        for member in set(self._subject_member_pattern.findall(payload)):
            values += scan_malformed_text(member.decode(errors="replace"))
        return values, False

    def _list_candidates(self, values: list[RecordValue]) -> set[tuple[str, str]]:
        """Return each (subject, id) that `values` may name, by the rules at the top of this module."""
        fields = [self._get_field(value.keys) for value in values]
        candidates = {
            (subject, subject_id)
            for value, field in zip(values, fields, strict=True)
            for subject in field.subjects
            for subject_id in self._list_spellings(value.text)
        }
        has_subject_id = any(subject in self._main_subjects for subject, _ in candidates)
        ids = set[str]()
        for value, field in zip(values, fields, strict=True):
            if has_subject_id and field.is_id:
                continue
            words = {word for text in (value.text, *value.keys) for word in _split_words(text)}
            ids.update(word for word in words if not _AMBIGUOUS_ID.fullmatch(word))
            if not has_subject_id and not field.is_declared:
                ids |= self._list_spellings(value.text)
        return candidates | {(subject, subject_id) for subject in self._erased_subjects for subject_id in ids}

    def _list_spellings(self, text: str) -> set[str]:
        """Return the ids that `text` would be stored as: itself, `42` for `42.0`, or what a source maps it to."""
        text = text.replace("\0", "").strip()
        return {text, strip_zero_fraction(text), *self._mapped_ids.get(text, ())} - {""}

    def _locate_event(self, dead_letter: DeadLetter, values: list[RecordValue]) -> tuple[int, ScopeKey | None]:
        """Return the record's time and scope, or `NEVER` and None for what is not certain.

        They are certain only on a kind's own topic, since a source may convert both.
        """
        kind = self._kinds.get(str(dead_letter.source[0]).removeprefix(self._topic_prefix))
        if not kind or not kind.scope_field:
            return NEVER, None
        times = [value.text for value in values if value.keys == ("ts",)]
        scope_names = [value.text.strip() for value in values if value.keys == (kind.scope_field,)]
        time_ms = NEVER
        if len(times) == 1 and not kind.erasure_link:  # Through a link, an erasure also covers some later events.
            with suppress(InvalidValueError):
                time_ms = TimestampField().parse_value(times[0])
        has_scope = len(scope_names) == 1 and scope_names[0] and not dead_letter.reason.startswith(kind.scope_field)
        scope = ScopeKey(kind.scope_field, scope_names[0]) if has_scope else None
        is_misdated = dead_letter.reason.startswith("ts:") or time_ms > get_wall_time_ms() + HOUR_MS
        return NEVER if is_misdated else time_ms, scope

    def _declare_path(self, path: str, subject: str | None, *, is_id: bool) -> None:
        keys = [key for key in parse_path(path) if isinstance(key, str)]
        if subject:
            self._subject_keys.update(keys[-1:])
        for name in {_join_keys(keys), _join_keys([path])}:
            field = self._fields[name]
            subjects = field.subjects | {subject} if subject else field.subjects
            self._fields[name] = _Field(subjects, is_declared=True, is_id=is_id or field.is_id)

    def _find_field(self, keys: tuple[str, ...]) -> _Field:
        """Match any run of `keys`, since an event may be inside an envelope, and an id inside an object."""
        runs = [keys[start:end] for end in range(len(keys), 0, -1) for start in range(end)]
        matches = [field for run in runs if (field := self._fields.get(_join_keys(run)))]
        return next((field for field in matches if field.subjects), matches[0] if matches else _Field())


def _split_payload(payload: bytes, column_names: Sequence[str]) -> tuple[list[RecordValue], bool]:
    """Return the values in `payload`, and whether it is one well-formed JSON object."""
    values = []
    if payload.startswith(b"\0") and not payload[WIRE_HEADER_BYTES:].lstrip().startswith(b'{"'):
        values += scan_avro_data(payload[WIRE_HEADER_BYTES:], _MIN_DISTINCTIVE_NUMBER)
    elif payload.startswith(b"\0"):
        payload = payload[WIRE_HEADER_BYTES:]
    if (record := parse_json_record(payload)) is not None:
        with suppress(RecursionError):
            return list(flatten_record(record)), isinstance(record, tuple)
    # The text may be in Latin-1 or UTF-16, which is then why it was rejected.
    for text in {payload.decode(errors="replace"), payload.decode("latin-1")}:
        values += _split_text(text.replace("\0", ""), column_names)
    return values, False


def _split_text(text: str, column_names: Sequence[str]) -> list[RecordValue]:
    if column_names or not re.search(r"""[{]|["']\s*:|\w=""", text):
        return split_table_row(text, column_names)
    # An unbalanced quote inverts which parts count as strings, so the text is also searched as a whole.
    values = list(scan_malformed_text(text))
    is_balanced = text.count('"') % 2 == 0 and text.lstrip().startswith(("{", "["))
    return values if is_balanced else [*values, RecordValue((), text)]


def _split_words(text: str) -> Iterator[str]:
    yield text.strip()
    for pattern in _WORD_PATTERNS:
        for word in pattern.findall(text):
            yield word.strip(" .")


def _join_keys(keys: Iterable[str]) -> str:
    return normalize_column_name("".join(keys)).replace(".", "")
