"""The outputs of the serving domain: each item's click rate, and each placement's lasso logit."""

from ....models.serving.output_records import ClickModel, ItemScore
from ...engine.output_emitter import Output

ITEM_SCORES = Output("item-scores", ItemScore, key_fields=("placement", "item_id"))
CLICK_MODELS = Output("click-models", ClickModel, key_fields=("placement", "model"))

LOGIT_MODEL_NAME = "logit"
"""The value of the key field `model` in the record of a placement's logit."""
