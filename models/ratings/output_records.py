"""The records that the ratings domain publishes. docs/outputs.md describes their fields."""

import msgspec

from ..schema.output_record import OutputRecord


# The class name and the docstring are part of the JSON Schema of `item-recommendations`.
class Recommended(msgspec.Struct, gc=False):
    """An item, and the rating that the user is predicted to give it."""

    item_id: str
    rating: float


class UserRecommendations(OutputRecord):
    """A record of `item-recommendations`."""

    catalog: str
    user_id: str
    items: list[Recommended]
    ratings: int
