"""A request for a choice, validated by the same rules as events."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..columnar.string_column import StringColumn
from ..schema.fields import IdField
from ..schema.record_coercion import BadRecordError, IdLike, coerce_column, coerce_feature_column

MAX_CANDIDATES = 1000


class ChoiceRequest(NamedTuple):
    """Distinct candidates and a user. Features are JSON objects, and an empty string means that they are absent."""

    item_ids: StringColumn
    item_features: StringColumn
    user_features: StringColumn
    ts_ms: int

    @classmethod
    def from_arguments(
        cls,
        candidates: Sequence[IdLike],
        features: Mapping[str, Any] | None,
        item_features: Mapping[Any, Mapping[str, Any]] | None,
        ts_ms: int,
    ) -> ChoiceRequest:
        """Validate the arguments of a choice. `item_features` maps item ids to their features.

        Raises BadRecordError with the name of the invalid argument.
        """
        if isinstance(candidates, str) or not 1 <= len(candidates) <= MAX_CANDIDATES:
            actual = "text" if isinstance(candidates, str) else len(candidates)
            raise BadRecordError(f"candidates: expected from 1 to {MAX_CANDIDATES} ids, got {actual}")
        try:
            item_id_column = coerce_column("candidates", IdField(), list(candidates))
            item_ids = item_id_column.tolist()
            if len(set(item_ids)) < len(item_ids):
                duplicate_id, _ = Counter(item_ids).most_common(1)[0]
                raise BadRecordError(f"candidates: expected each once, got {duplicate_id!r} again")
            item_feature_column = _align_item_features(item_ids, item_features)
            return cls(item_id_column, item_feature_column, coerce_feature_column([features]), ts_ms)
        except BadRecordError as error:
            # Arguments have no rows, so the prefix `row N: ` is removed.
            message = str(error)
            raise BadRecordError(message.partition(": ")[2] if message.startswith("row ") else message) from None


def _align_item_features(item_ids: list[str], item_features: Mapping[Any, Mapping[str, Any]] | None) -> StringColumn:
    """Return the JSON object of each of `item_ids`, or an empty string for an item without features."""
    if not item_features:
        return StringColumn.from_strings([""] * len(item_ids))
    keys = coerce_column("item_features", IdField(), list(item_features)).tolist()
    json_objects = coerce_feature_column(item_features.values(), name="item_features").tolist()
    objects_by_id = dict(zip(keys, json_objects, strict=True))
    return StringColumn.from_strings([objects_by_id.get(item_id, "") for item_id in item_ids])
