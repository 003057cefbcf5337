"""`schema`: prints the JSON Schemas of the inputs and outputs."""

from ...streams.domains import create_registry
from ...streams.web.json_schemas import build_json_schemas
from ..console import print_json
from ..errors import CommandError


def print_schema(name: str | None) -> None:
    """Print the schema of the input or output `name`, or all schemas. Disabled domains are included."""
    schemas = build_json_schemas(create_registry())
    schemas_by_name = schemas["inputs"] | schemas["outputs"]
    if name and name not in schemas_by_name:
        raise CommandError(f"expected one of {', '.join(schemas_by_name)}, got {name!r}")
    print_json(schemas_by_name[name] if name else schemas)
