"""Reads the settings from a TOML file, MARKETRANK_* variables and `--set` options. A later source wins."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta, Struct

from ...models.schema.validation_errors import parse_validation_error
from .settings import CoreSettings, RetentionDays, Settings, SettingsError

_VARIABLE_PREFIX = "MARKETRANK_"
# An error message never repeats the value of such a key.
_SECRET_KEY = re.compile(r"token|password|secret|url|advertise|^(web|kafka|registry)$")
# The lists inside a source. Sources have no defaults, from which their types could be read.
_SOURCE_LIST_KEY = re.compile(r"sources\.[^.]+\.(topics|files|features|skip\..+)")
# The tables inside a source whose own keys may contain dots.
_SOURCE_TABLE_KEY = re.compile(r"sources\.[^.]+\.(skip|categories|features)\.")


class SettingsLoader:
    """Reads and validates settings. `section_types` has every domain's name, with its section's type or None.

    >>> class ToySettings(Struct):
    ...     size: int = 1
    >>> loader = SettingsLoader({"toy": ToySettings})
    >>> loader.load_settings(None, {"MARKETRANK_TOY_SIZE": "2"}, []).get_section(ToySettings)
    ToySettings(size=2)
    """

    def __init__(self, section_types: Mapping[str, type[Struct] | None]) -> None:
        names = tuple(section_types)
        name_type: Any = Literal[names]
        self._section_types = {name: type_ for name, type_ in section_types.items() if type_}
        fields: list[tuple[str, Any, Any]] = [("domains", Annotated[tuple[name_type, ...], Meta(min_length=1)], names)]
        fields += [(name, type_, msgspec.field(default_factory=type_)) for name, type_ in self._section_types.items()]
        limit_fields: list[Any] = [(name, RetentionDays, None) for name in names]
        limits_type = msgspec.defstruct("RetentionDays", limit_fields, frozen=True, forbid_unknown_fields=True)
        fields.append(("retention_days", limits_type, limits_type()))
        # The settings as users write them, with each domain's section at the top level.
        self._schema = msgspec.defstruct("Settings", fields, bases=(CoreSettings,), kw_only=True)
        self.defaults = dict(_flatten_section(self._schema()))
        """Each setting's default, by its dotted key."""

    def load_settings(
        self, config_path: Path | None, environment: Mapping[str, str], assignments: Sequence[str]
    ) -> Settings:
        """Combine the three sources. Each of `assignments` is `key=value`. Raises SettingsError, naming the key."""
        tree = _read_toml(config_path) if config_path else {}
        for key, text in self._iter_variables(environment):
            self._assign_value(tree, key, text)
        for assignment in assignments:
            key, separator, text = assignment.partition("=")
            if not separator or not key.strip():
                raise SettingsError(f"--set takes key=value, not {assignment!r}")
            self._assign_value(tree, key.strip(), text.strip())
        self._validate_values(tree, ())
        try:
            values = msgspec.structs.asdict(msgspec.convert(tree, self._schema, strict=False))
        except msgspec.ValidationError as error:
            raise SettingsError(f"bad settings: {error}") from None
        sections = {name: values.pop(name) for name in self._section_types}
        limits = {name: days for name, days in msgspec.structs.asdict(values.pop("retention_days")).items() if days}
        return Settings(**values, domain_sections=sections, retention_days=limits)

    def _iter_variables(self, environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Yield the dotted key and the value of each MARKETRANK_* variable."""
        keys_by_variable = {_VARIABLE_PREFIX + key.replace(".", "_").upper(): key for key in self.defaults}
        for variable, text in environment.items():
            if not variable.startswith(_VARIABLE_PREFIX):
                continue
            key = keys_by_variable.get(variable.replace("__", "_"))
            if key is None:
                suggestion = _format_suggestion(variable, keys_by_variable)
                raise SettingsError(f"the variable {variable} names no setting{suggestion}")
            yield key, text

    def _assign_value(self, tree: dict[str, Any], key: str, text: str) -> None:
        """Store `text` in the nested `tree` under the dotted `key`. The text of a list is split at its commas."""
        max_split_count = 3 if _SOURCE_TABLE_KEY.match(key) else -1
        *table_names, name = key.split(".", max_split_count)
        table = tree
        for table_name in table_names:
            table = table.setdefault(table_name, {})
            if not isinstance(table, dict):
                raise SettingsError(f"unknown setting {key}")
        if self._is_list(key) or _SOURCE_LIST_KEY.fullmatch(key):
            entries = (part.strip(" \"'[]") for part in text.split(","))
            table[name] = [entry for entry in entries if entry]
        else:
            table[name] = text

    def _is_list(self, key: str) -> bool:
        """Return whether the dotted `key` has a tuple type, which may be optional or inside a named table."""
        field_type: Any = self._schema
        for name in key.split("."):
            if get_origin(field_type) is dict:
                _, field_type = get_args(field_type)
            else:
                field_type = get_type_hints(field_type).get(name) if isinstance(field_type, type) else None
        return any(get_origin(member) is tuple for member in (field_type, *get_args(field_type)))

    def _validate_values(self, value: Any, path: tuple[str, ...]) -> None:
        """Validate each leaf under `path` alone, because msgspec's errors name neither a value nor a table's key."""
        if isinstance(value, dict) and value:
            for name, child in value.items():
                self._validate_values(child, (*path, name))
            return
        tree = value
        for name in reversed(path):
            tree = {name: tree}
        try:
            msgspec.convert(tree, self._schema, strict=False)
        except msgspec.ValidationError as error:
            raise SettingsError(self._describe_error(error, path, value)) from None

    def _describe_error(self, error: msgspec.ValidationError, path: tuple[str, ...], value: Any) -> str:
        key = ".".join(path)
        issue = parse_validation_error(error)
        if issue.is_unknown_field:
            return f"unknown setting {key}{_format_suggestion(key, self._list_similar_keys(path))}"
        if isinstance(value, int | str) and key == "retention_days":
            return (
                f"bad setting {key}: expected a limit for each domain, such as {key}.{next(iter(self._section_types))}"
            )
        # For an enumeration, msgspec quotes the value and not the choices.
        expected = "one of the values in docs/settings.md" if issue.is_invalid_enum else issue.expected
        received = "" if _SECRET_KEY.search(key) else f", got {value!r}"
        return f"bad setting {key}: expected {expected}{received}"

    def _list_similar_keys(self, path: tuple[str, ...]) -> list[str]:
        """Return the keys of the named table that `path` leads into, such as a source's, or else all other keys."""
        field_type: Any = self._schema
        for depth, name in enumerate(path[:-1]):
            field_type = get_type_hints(field_type).get(name) if isinstance(field_type, type) else None
            if get_origin(field_type) is dict:
                _, table_type = get_args(field_type)
                prefix = ".".join(path[: depth + 2]) + "."
                return [key for key, _ in _flatten_section(table_type(), prefix)]
        return list(self.defaults)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read {path}: {error}") from None


def _flatten_section(section: Struct, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each setting in `section` and its subsections."""
    for name, value in msgspec.structs.asdict(section).items():
        if isinstance(value, Struct):
            yield from _flatten_section(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _format_suggestion(unknown_key: str, known_keys: Iterable[str]) -> str:
    matches = get_close_matches(unknown_key, list(known_keys), n=1)
    return f"; did you mean {matches[0]}?" if matches else ""
