"""The output of the ratings domain: each user's recommendations."""

from ....models.ratings.output_records import UserRecommendations
from ...engine.output_emitter import Output

ITEM_RECOMMENDATIONS = Output("item-recommendations", UserRecommendations, key_fields=("catalog", "user_id"))
