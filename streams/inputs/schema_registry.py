"""Decodes the Confluent wire format, which is a zero byte, a four-byte schema id and the data."""

import io
import ssl
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx
import msgspec

from ..config.settings import SettingsError
from ..config.source_settings import RegistrySettings
from .field_mapping import DecodedBatch
from .sources import Source

_HEADER_BYTES = 5
_REQUEST_TIMEOUT_SECONDS = 3
_NEGATIVE_CACHE_SECONDS = 10
_SCHEMA_NOT_FOUND_CODE = 40403


class SchemaRegistryError(Exception):
    """The registry is unavailable or misconfigured. The request can be retried, and no record is rejected."""


class _SchemaReference(msgspec.Struct):
    subject: str
    version: int


class _SchemaResponse(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str = "AVRO"
    references: list[_SchemaReference] = []


class _InvalidSchema(NamedTuple):
    """An entry of the negative cache."""

    expires_at: float
    """In seconds of `time.monotonic`."""
    reason: str


class SchemaRegistryClient:
    """Fetches Avro schemas. The schema of an id is immutable, so a valid one is cached forever."""

    def __init__(self, settings: RegistrySettings) -> None:
        """Raise SettingsError if `ca_file` or `password_file` cannot be read, or if fastavro is not installed."""
        try:
            import fastavro
        except ImportError:
            raise SettingsError(
                'Avro needs the extra "avro". In a clone of marketrank: pip install ".[avro]"'
            ) from None
        self._fastavro = fastavro
        self._settings = settings
        # Both are keyed by a record's header.
        self._schemas: dict[bytes, Any] = {}
        self._invalid_schemas: dict[bytes, _InvalidSchema] = {}
        try:
            self._ssl_context = ssl.create_default_context(cafile=settings.ca_file or None)
        except OSError as error:
            raise SettingsError(f"bad setting registry.ca_file: {error.strerror or error}") from None
        try:
            self._read_credentials()
        except SchemaRegistryError as error:
            raise SettingsError(f"bad setting {error}") from None

    async def fetch_schemas(self, payloads: Iterable[bytes]) -> None:
        """Fetch the schemas of `payloads` that are not cached. Raise SchemaRegistryError if a request fails."""
        now = time.monotonic()
        self._invalid_schemas = {
            header: entry for header, entry in self._invalid_schemas.items() if entry.expires_at > now
        }
        headers = set(filter(_has_valid_header, {payload[:_HEADER_BYTES] for payload in payloads}))
        if not (uncached_headers := headers - self._schemas.keys() - self._invalid_schemas.keys()):
            return
        async with httpx.AsyncClient(
            base_url=self._settings.url,
            auth=self._read_credentials(),
            verify=self._ssl_context,
            timeout=_REQUEST_TIMEOUT_SECONDS,
            trust_env=False,
        ) as client:
            for header in uncached_headers:
                schema_id = int.from_bytes(header)
                try:
                    self._schemas[header] = await self._load_schema(client, f"schemas/ids/{schema_id}", {}, set())
                except ValueError as error:
                    reason = f"the schema with id {schema_id} {error}"
                    self._invalid_schemas[header] = _InvalidSchema(now + _NEGATIVE_CACHE_SECONDS, reason)

    def decode_avro(self, payload: bytes) -> Any:
        """Decode a `payload` that was passed to `fetch_schemas`. Raise ValueError if it is invalid."""
        header = payload[:_HEADER_BYTES]
        if (schema := self._schemas.get(header)) is None:
            invalid_schema = self._invalid_schemas.get(header)
            raise ValueError(invalid_schema.reason if invalid_schema else _describe_invalid_header(payload))
        data = io.BytesIO(payload[_HEADER_BYTES:])
        try:
            record = self._fastavro.schemaless_reader(data, schema, None)
        except Exception as error:  # Corrupt data raises errors of many types.
            raise ValueError(f"expected Avro of schema {int.from_bytes(header)}: {type(error).__name__}") from None
        if data.read(1):
            raise ValueError(f"expected Avro of schema {int.from_bytes(header)}, got bytes after its end")
        return record

    async def _load_schema(
        self, client: httpx.AsyncClient, path: str, named_schemas: dict[str, Any], visited_paths: set[str]
    ) -> Any:
        """Fetch and parse a schema, adding its references to `named_schemas`. Raise ValueError if it is unusable."""
        response = await _request_schema(client, path)
        if response.schema_type != "AVRO":
            raise ValueError(f"is {response.schema_type}, not Avro")
        for reference in response.references:
            reference_path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
            if reference_path not in visited_paths:
                visited_paths.add(reference_path)
                await self._load_schema(client, reference_path, named_schemas, visited_paths)
        try:
            schema = self._fastavro.parse_schema(msgspec.json.decode(response.schema), named_schemas)
        except Exception as error:  # fastavro's errors have no common base class.
            raise ValueError(f"cannot be read: {error}") from None
        _compute_min_encoded_bytes(schema, named_schemas, ())
        return schema

    def _read_credentials(self) -> tuple[str, str] | None:
        """Read `password_file` on every call, so that the password can be rotated without a restart."""
        username = self._settings.username
        if not (password_file := self._settings.password_file):
            return (username, "") if username else None
        try:
            return username, Path(password_file).read_text("utf-8-sig").strip()
        except OSError as error:
            raise SchemaRegistryError(f"registry.password_file: {error.strerror}") from None
        except UnicodeDecodeError:
            raise SchemaRegistryError("registry.password_file: expected UTF-8") from None


async def decode_records(
    source: Source, registry: SchemaRegistryClient | None, payloads: Sequence[bytes], now_ms: int
) -> DecodedBatch:
    """Decode a topic's records in the format of `source`. May raise SchemaRegistryError, but not for invalid data."""
    if source.settings.format == "json":
        return source.decode_json(payloads, now_ms)
    if registry and source.settings.format == "avro":
        await registry.fetch_schemas(payloads)
        return source.decode_objects(payloads, registry.decode_avro, now_ms)
    rejections = {
        index: f"record: {_describe_invalid_header(payload)}"
        for index, payload in enumerate(payloads)
        if not _has_valid_header(payload)
    }
    bodies = [payload[_HEADER_BYTES:] for index, payload in enumerate(payloads) if index not in rejections]
    return source.decode_json(bodies, now_ms).restore_indexes(len(payloads), rejections)


def _has_valid_header(payload: bytes) -> bool:
    return len(payload) >= _HEADER_BYTES and payload[0] == 0


def _describe_invalid_header(payload: bytes) -> str:
    return f"expected a zero byte and a schema's id at the start, got {payload[:_HEADER_BYTES]!r}"


async def _request_schema(client: httpx.AsyncClient, path: str) -> _SchemaResponse:
    """Raise ValueError if the registry has no such schema, and SchemaRegistryError for any other failure."""
    try:
        response = await client.get(path)
        if response.status_code == 200:
            return msgspec.json.decode(response.content, type=_SchemaResponse)
        # Any server at a wrong URL may return 404, but only a registry returns this error code.
        is_not_found = response.status_code == 404 and response.json()["error_code"] == _SCHEMA_NOT_FOUND_CODE
    except httpx.HTTPError as error:
        raise SchemaRegistryError(f"the schema registry cannot be reached: {error!r}") from None
    except msgspec.DecodeError, ValueError, LookupError, TypeError:
        raise SchemaRegistryError("registry.url does not answer as a schema registry") from None
    if is_not_found:
        raise ValueError("is not in the registry")
    raise SchemaRegistryError(f"the schema registry answered {response.status_code}")


def _compute_min_encoded_bytes(schema: Any, named_schemas: dict[str, Any], ancestors: tuple[str, ...]) -> int:
    """Return a lower bound on the size of a value, which is 0 only if the value can be empty.

    Raise ValueError if decoding a short record could take unbounded time or stack depth.
    """
    if isinstance(schema, list):
        return 1 + min((_compute_min_encoded_bytes(branch, named_schemas, ancestors) for branch in schema), default=0)
    if isinstance(schema, str):
        if schema in named_schemas:
            return _compute_min_encoded_bytes(named_schemas[schema], named_schemas, ancestors)
        return 0 if schema == "null" else 1
    match schema["type"]:
        case "record" | "error":
            if schema["name"] in ancestors:
                raise ValueError(f"is recursive in {schema['name']}, so it has no limit on nesting")
            ancestors = (*ancestors, schema["name"])
            return sum(
                _compute_min_encoded_bytes(field["type"], named_schemas, ancestors) for field in schema["fields"]
            )
        case "array":
            if not _compute_min_encoded_bytes(schema["items"], named_schemas, ancestors):
                raise ValueError("has an array of values that take no room, so it has no limit on size")
            return 1
        case "map":
            _compute_min_encoded_bytes(schema["values"], named_schemas, ancestors)
            return 1
        case "fixed":
            return schema["size"]
        case other_type:
            return _compute_min_encoded_bytes(other_type, named_schemas, ancestors)
