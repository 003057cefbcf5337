"""Loads event files into the library's `Labor` model, for `evaluate labor` and `audit labor`."""

from collections.abc import Iterator, Sequence
from functools import partial

import msgspec

from ...models.columnar.frame import Frame
from ...models.labor.library import LABEL_PREFIX, Labor
from ...models.labor.settings import LaborSettings
from ...models.schema.fields import LabelField
from ...streams.config.settings import Settings
from ...streams.domains.labor.events import APPLICATIONS, REVIEWS
from ...streams.inputs.event_kind import EventKind
from ..console import create_progress_bars
from ..errors import CommandError
from .event_files import EventFiles
from .input_reader import AcceptedBatch, InputReader

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def read_labor(reader: InputReader, breakdown_columns: Sequence[str], settings: Settings) -> Labor:
    """Read all files of `reader` and score them. `breakdown_columns` are the values of `--by`."""
    build_labels = partial(_build_label_columns, breakdown_columns)
    files = EventFiles(reader, APPLICATIONS, REVIEWS, build_extra_columns=build_labels)
    applications = _iter_labelled_frames(files, APPLICATIONS)
    reviews = _iter_labelled_frames(files, REVIEWS)
    with create_progress_bars() as progress:
        progress.add_task("Scoring", total=None)
        try:
            return Labor.from_frames(applications, reviews, breakdown_columns, settings.get_section(LaborSettings))
        except ValueError as error:
            raise CommandError(str(error).replace("by:", "--by:", 1)) from None


def _iter_labelled_frames(files: EventFiles, kind: EventKind) -> Iterator[Frame]:
    for frame in files.iter_admitted_frames(kind):
        # The label is replaced after erasures were applied, so that it cannot reveal an erased employer.
        yield frame | {LABEL_PREFIX + "employer_id": frame["employer_id"]}


def _build_label_columns(column_names: Sequence[str], batch: AcceptedBatch) -> Frame:
    """Return a label column for each of `column_names`: a field, another JSON key, or an extra column of a table."""
    if batch.kind is not APPLICATIONS or not column_names:
        return {}
    events = [_decode_flat_event(payload) for payload in batch.payloads]
    return {
        LABEL_PREFIX + name: LabelField().parse_column([_decode_label(event.get(name)) for event in events])[0]
        for name in column_names
    }


def _decode_flat_event(payload: bytes) -> dict[str, msgspec.Raw]:
    """Return the keys of an event, together with those of its `features` object."""
    # An accepted event may contain invalid UTF-8 in keys that no field maps.
    event = _decode_object(payload.decode(errors="replace"))
    features = bytes(event.get("features", b""))
    return _decode_object(features) | event if features.startswith(b"{") else event


def _decode_label(raw_value: msgspec.Raw | None) -> str | None:
    """Return a JSON string's content, None for null or a missing key, and the JSON text of any other value."""
    text = bytes(raw_value or b"null").decode()
    return msgspec.json.decode(text) if text.startswith('"') or text == "null" else text
