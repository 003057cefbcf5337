"""Types for the query parameters and request bodies of routes. FastAPI validates requests against them."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ...models.schema.fields import MAX_ID_BYTES, IdField
from ...models.schema.validation_errors import InvalidValueError

MAX_IDS = 1000
"""The limit on the ids in a request, and on the records in a response."""


def _create_id_validator(field: IdField) -> BeforeValidator:
    """Return a validator that normalizes an id exactly as `field` does in an event."""

    def parse_id(value: Any) -> str | None:
        if value is not None and type(value) not in (str, int):
            raise ValueError("expected text or a whole number")
        try:
            return field.parse_value(value) or None
        except InvalidValueError as error:
            raise ValueError(str(error)) from None

    string_type: Any = Annotated[str, Field(min_length=1, max_length=MAX_ID_BYTES)]
    input_type = string_type | int if field.is_required else string_type | int | None
    return BeforeValidator(parse_id, json_schema_input_type=input_type)


RequiredId = Annotated[str, _create_id_validator(IdField())]
"""An id, as a string or an integer. A blank value is rejected."""
OptionalId = Annotated[str | None, _create_id_validator(IdField(default=""))]
"""An id for which a blank value means None."""
Limit = Annotated[int, Query(ge=1, le=MAX_IDS)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Search = Annotated[
    str, Query(max_length=512, description="Only ids that contain this text, ignoring the case of ASCII letters")
]


class RequestBody(BaseModel):
    """The base class of JSON request bodies. It rejects unknown fields."""

    model_config = ConfigDict(extra="forbid")
