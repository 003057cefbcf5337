"""Rejects records whose scope would be lost to a misspelt key, for kinds where no scope means every scope."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import msgspec

from ..config.source_settings import SourceSettings
from .field_paths import PathKeys, parse_path

_GENERIC_KEY = "scope"
_MAX_COMPARED_CHARACTERS = 64
_MIN_SIMILARITY = 0.82
"""Admits one wrong letter in `market`, but not `marketing`."""
_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ID_SUFFIX_PATTERN = re.compile(r"(?<=.)(id|name|key|code)s?$")

_decode_container = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw] | None).decode


class ScopeKeyValidator:
    """Checks a source's records for unread keys that resemble one of `scope_fields`, and for missing mapped scopes.

    The source reads only `read_paths`. Keys may resemble a field that `settings` maps or supplies.
    """

    def __init__(self, scope_fields: tuple[str, ...], settings: SourceSettings, read_paths: Iterable[str]) -> None:
        self._scope_fields = scope_fields
        self._configured_fields = {*settings.fields, *settings.constants}
        keys_by_path = {path: keys for path in read_paths if (keys := parse_path(path))}
        self._read_keys = list(keys_by_path.values())
        self._required_paths = {
            name: path
            for name, path in settings.fields.items()
            if name in scope_fields and path in keys_by_path and not settings.constants.get(name)
        }

    def find_record_error(self, record: Any) -> str | None:
        """Return the reason to reject `record`, if any. It is a dict or `msgspec.Raw` JSON, which may raise."""
        for name, path in self._required_paths.items():
            if not _has_path(record, parse_path(path)):
                return f"{name}: the source maps it to {path}, which the record lacks. Give null for every scope"
        return self.find_key_error(_iter_unread_keys(record, self._read_keys))

    def find_key_error(self, unread_keys: Iterable[str]) -> str | None:
        """Return the reason to reject a record or a table that has `unread_keys`, if any."""
        for key in unread_keys:
            name = find_similar_field(key[:_MAX_COMPARED_CHARACTERS], self._scope_fields)
            if name and name not in self._configured_fields:
                hint = f"did you mean {name}?"
                if name == _GENERIC_KEY:
                    hint = f"expected one of {', '.join(self._scope_fields)}"
                return f"{name}: {reprlib.repr(key)} is not read, so the record would apply in every scope; {hint}"
        return None


@lru_cache(1024)
def find_similar_field(key: str, scope_fields: tuple[str, ...]) -> str | None:
    """Return the one of `scope_fields`, or else `scope`, that `key` resembles, or None.

    >>> [find_similar_field(key, ("market",)) for key in ("jobMarket", "markte_id", "Scope", "marketing")]
    ['market', 'market', 'scope', None]
    """
    names = (*scope_fields, _GENERIC_KEY)
    words = [word.lower() for word in _WORD_PATTERN.findall(key)]
    for name in names:
        if any(word.startswith(name) and not word.startswith(f"{name}ing") for word in words):
            return name
    stem = re.sub("ies$", "y", _ID_SUFFIX_PATTERN.sub("", "".join(words)))
    candidates = [name for name in names if name[0] == stem[:1]]  # So that `replacement` is not `placement`.
    return next(iter(get_close_matches(stem, candidates, 1, _MIN_SIMILARITY)), None)


def _load_container(value: Any) -> Any:
    """Decode one level of `value`, if it is JSON."""
    return _decode_container(value) if isinstance(value, msgspec.Raw) else value


def _has_path(value: Any, keys: PathKeys) -> bool:
    """Return whether `value` has the path `keys`, or an explicit null in place of one of its parents."""
    for key in keys:
        value = _load_container(value)
        if value is None:
            return True
        if key not in _list_child_keys(value):
            return False
        value = value[key]
    return True


def _list_child_keys(value: Any) -> Sequence[Any]:
    if isinstance(value, dict):
        return list(value)
    return range(len(value)) if isinstance(value, list) else ()


def _iter_unread_keys(value: Any, read_keys: Sequence[PathKeys]) -> Iterator[str]:
    """Yield the keys that are on no path of `read_keys`, from `value` and from each object that a path enters."""
    value = _load_container(value)
    for key in _list_child_keys(value):
        suffixes = [keys[1:] for keys in read_keys if keys[0] == key]
        if not suffixes:
            if isinstance(key, str):
                yield key
        elif all(suffixes):
            yield from _iter_unread_keys(value[key], suffixes)
