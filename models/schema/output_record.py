"""The base class and the shared field types of output records.

Each domain declares its records in its `output_records.py`. That one declaration gives the fields and their order to
the JSON encoder, the JSON Schema, the OpenAPI document, CSV and Parquet files, and the library.
"""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

# A record holds a timestamp as ISO 8601 text, because formatting a whole column at once is far faster than building
# datetimes. Schemas and readers see a datetime.
if TYPE_CHECKING:
    Timestamp = str
else:
    Timestamp = Annotated[datetime, Meta(tz=True)]

OptionalTimestamp = Timestamp | None


class OutputRecord(Struct, omit_defaults=True, gc=False):
    """One record of an output. Its key fields come first, starting with the scope.

    A field with a default is left out of the JSON while it has that value. Constructing a record checks no types.
    """
