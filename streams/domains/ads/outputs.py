"""The output topics of the ads domain."""

from ....models.ads.output_records import AdvertiserScore, LineItemScore, ScopeSegments, UserScore
from ....models.ads.segment_record import KEY_FIELDS
from ...engine.output_emitter import Output

USER_SCORES = Output("user-scores", UserScore, key_fields=("category", "user_id"))
LINE_ITEM_SCORES = Output(
    "line-item-scores", LineItemScore, key_fields=("category", "line_item_id"), qualifier_field="advertiser_id"
)
ADVERTISER_SCORES = Output("advertiser-scores", AdvertiserScore, key_fields=("category", "advertiser_id"))
SEGMENTS = Output("segments", ScopeSegments, key_fields=KEY_FIELDS)
