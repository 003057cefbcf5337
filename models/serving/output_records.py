"""The records that the serving domain publishes. docs/outputs.md describes their fields."""

import msgspec

from ..schema.output_record import OutputRecord
from .logit import Logit


class ItemScore(OutputRecord):
    """A record of `item-scores`."""

    placement: str
    item_id: str
    ctr: float
    displays: int
    clicks: int


ClickModel = msgspec.defstruct(
    "ClickModel",
    [("placement", str), ("model", str), *((field.name, field.type) for field in msgspec.structs.fields(Logit))],
    bases=(OutputRecord,),
)
"""A record of `click-models`: its key, and then every field of a `Logit`."""
