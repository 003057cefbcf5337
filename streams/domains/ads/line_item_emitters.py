"""Publishes `line-item-scores`, whose key has the advertiser only while several advertisers use the line item's id.

Each form of key has its own emitter, so that an emitter's code always stands for one key. When a collision begins or
ends, one emitter tombstones the old keys and the other publishes the new ones.
"""

from collections.abc import Callable

import numpy as np

from ....models.ads.scores.category_graph import CategoryGraph
from ....models.columnar.string_column import StringColumn
from ...engine.output_emitter import FieldValues, OutputEmitter, create_id_formatter
from .outputs import LINE_ITEM_SCORES

ItemValuesGetter = Callable[[np.ndarray], FieldValues]
"""Takes codes of `CategoryGraph.items`."""


def build_plain_key_emitter(scope: str, graph: CategoryGraph, get_item_values: ItemValuesGetter) -> OutputEmitter:
    """Return the emitter of the keys `[category, line_item_id]`. Its codes are those of `graph.items.ids`."""

    def get_sole_item_values(id_codes: np.ndarray) -> FieldValues:
        return get_item_values(graph.find_sole_items()[id_codes])

    formatters = {"advertiser_id": create_id_formatter(graph.advertisers)}
    return OutputEmitter(LINE_ITEM_SCORES, scope, graph.items.ids, get_sole_item_values, formatters)


class QualifiedKeyEmitter(OutputEmitter):
    """The emitter of the keys `[category, line_item_id, advertiser_id]`. Its codes are those of `graph.items`.

    Its `get_field_values` covers every line item, whichever key it is published under.
    """

    def __init__(self, scope: str, graph: CategoryGraph, get_item_values: ItemValuesGetter) -> None:
        formatters = {"advertiser_id": create_id_formatter(graph.advertisers)}
        super().__init__(LINE_ITEM_SCORES, scope, graph.items, get_item_values, formatters)
        self._graph = graph

    def list_changed_codes(self) -> np.ndarray:
        """Return the codes whose records an incremental update may have changed."""
        items = self._graph.items
        return np.arange(len(items) if items.has_shared_ids else 0)

    def get_qualifiers(self) -> StringColumn:
        items = self._graph.items
        return items.advertisers.strings[items.advertiser_codes]

    def _get_published_values(self, codes: np.ndarray) -> FieldValues:
        has_record, columns = self.get_field_values(codes)
        is_sole = self._graph.find_sole_items()[self._graph.items.id_codes[codes]] == codes
        return has_record & ~is_sole, columns

    def _get_key_columns(self, codes: np.ndarray) -> list[list[str]]:
        items = self._graph.items
        line_item_ids = items.ids.strings[items.id_codes[codes]]
        advertiser_ids = items.advertisers.strings[items.advertiser_codes[codes]]
        return [line_item_ids.tolist(), advertiser_ids.tolist()]

    def _find_unknown_keys(self, keys: list[list[str]]) -> list[list[str]]:
        keys = [key for key in keys if len(key) == 3]
        line_item_ids = StringColumn.from_strings([key[1] for key in keys])
        advertiser_ids = StringColumn.from_strings([key[2] for key in keys])
        is_known = self._graph.items.contains_keys(line_item_ids, advertiser_ids)
        return [key for key, known in zip(keys, is_known.tolist(), strict=True) if not known]
