"""The line items of a category. Each is identified by its id and its advertiser, so two advertisers may use one id."""

import numpy as np

from ...columnar.id_interner import IdInterner, RecordInterner
from ...columnar.string_column import StringColumn

_KEY = np.dtype([("id", "i4"), ("advertiser", "i4")])


class LineItemInterner:
    """Assigns dense codes to pairs of a code in `ids` and a code in `advertisers`. Code 0 means no line item.

    >>> advertisers = IdInterner(reserve_empty_id=True)
    >>> items = LineItemInterner(advertisers)
    >>> id_codes = items.ids.intern_ids(StringColumn.from_strings(["spring", "spring", ""]))
    >>> advertiser_codes = advertisers.intern_ids(StringColumn.from_strings(["zeta", "acme", "acme"]))
    >>> items.intern_keys(id_codes, advertiser_codes).tolist()
    [1, 2, 0]
    >>> items.strings.tolist(), items.get_sort_ranks().tolist()
    (['', 'spring', 'spring'], [0, 2, 1])
    """

    def __init__(self, advertisers: IdInterner) -> None:
        self.ids = IdInterner(reserve_empty_id=True)
        self.advertisers = advertisers
        self._keys = RecordInterner(_KEY)
        self._keys.intern_records(np.zeros(1, _KEY))
        self.id_codes = self._keys.records["id"]
        self.advertiser_codes = self._keys.records["advertiser"]
        self._ranks = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self.id_codes)

    @property
    def strings(self) -> StringColumn:
        """Each line item's id, by code."""
        return self.ids.strings[self.id_codes]

    @property
    def has_shared_ids(self) -> bool:
        """Whether any id has been seen with more than one advertiser."""
        return len(self) > len(self.ids)

    def intern_keys(self, id_codes: np.ndarray, advertiser_codes: np.ndarray) -> np.ndarray:
        """Return each line item's code. A new line item gets the next unused code."""
        keys = np.empty(len(id_codes), _KEY)
        keys["id"] = id_codes
        keys["advertiser"] = np.where(id_codes > 0, advertiser_codes, 0)
        codes = self._keys.intern_records(keys)
        self.id_codes = self._keys.records["id"]
        self.advertiser_codes = self._keys.records["advertiser"]
        return codes

    def contains_keys(self, line_item_ids: StringColumn, advertiser_ids: StringColumn) -> np.ndarray:
        """Return a mask of the pairs that have a code."""
        keys = np.empty(len(line_item_ids), _KEY)
        keys["id"] = self.ids.find_codes(line_item_ids)
        keys["advertiser"] = self.advertisers.find_codes(advertiser_ids)
        return self._keys.find_codes(keys) >= 0

    def get_sort_ranks(self) -> np.ndarray:
        """Return each code's index in the order of line item id and then advertiser id."""
        if len(self._ranks) != len(self):
            advertiser_ranks = self.advertisers.get_sort_ranks()[self.advertiser_codes]
            self._ranks = np.lexsort((advertiser_ranks, self.ids.get_sort_ranks()[self.id_codes])).argsort()
        return self._ranks
