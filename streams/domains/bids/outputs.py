"""The output topics of the bids domain, and how a keyword's fit becomes their records."""

from functools import partial

import numpy as np

from ....models.bids.keyword import Keyword
from ....models.bids.output_records import BidderValue, KeywordTiers
from ....models.bids.values import REASONS, VALUES_CAVEAT
from ...engine.output_emitter import FieldValues, Output, OutputEmitter, ScopeRecordEmitter

BIDDER_VALUES = Output("bidder-values", BidderValue, key_fields=("keyword", "bidder_id"))
BID_TIERS = Output("bid-tiers", KeywordTiers, key_fields=("keyword",))

_BIDDER_FORMATTERS = {
    "reason": lambda reason_codes: [REASONS[code] for code in reason_codes.tolist()],
    "caveat": lambda placeholders: [VALUES_CAVEAT] * len(placeholders),
}


def create_emitters(scope: str, keyword: Keyword) -> tuple[OutputEmitter, ScopeRecordEmitter]:
    """Return the emitters of `bidder-values` and `bid-tiers`."""
    get_bidder_values = partial(_get_bidder_values, keyword)
    return (
        OutputEmitter(BIDDER_VALUES, scope, keyword.bidder_ids, get_bidder_values, _BIDDER_FORMATTERS),
        ScopeRecordEmitter(BID_TIERS, scope, keyword.build_tier_fields),
    )


def _get_bidder_values(keyword: Keyword, codes: np.ndarray) -> FieldValues:
    has_record, columns = keyword.get_bidder_columns(codes)
    # Every field needs a numeric column. That of `caveat` is a placeholder, which its formatter replaces.
    return has_record, columns | {"caveat": has_record}
