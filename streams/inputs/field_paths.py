"""Projects nested records onto paths such as `bids[0].price`, as columns. The rest of a record is not decoded."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import repeat
from typing import Any

import msgspec

PathKeys = tuple[str | int, ...]
ColumnGetter = Callable[[str], list[Any]]
"""Returns the values at a path or in a named column, with None for a record that has none."""

_PATH_SEGMENT = r"((?:[^.\[\\]|\\.)+)|\[(\d{1,2})\]"


def parse_path(path: str) -> PathKeys:
    r"""Split `path` into object keys and list indexes. A backslash escapes the next character.

    >>> parse_path(r"imp[0].ext.a\.b")
    ('imp', 0, 'ext', 'a.b')
    """
    segments = re.findall(_PATH_SEGMENT, path)
    return tuple(int(index) if index else re.sub(r"\\(.)", r"\1", key) for key, index in segments)


def do_paths_overlap(left: str, right: str) -> bool:
    """Return whether the paths are equal, or one is a prefix of the other."""
    return all(left_key == right_key for left_key, right_key in zip(parse_path(left), parse_path(right), strict=False))


@cache
def make_column_getter(attribute_path: str) -> Callable[[list[Any]], list[Any]]:
    """Return a function that maps `attrgetter(attribute_path)` over a list, but three times as fast.

    `attribute_path` is evaluated as code, so it must never come from user input.
    """
    return eval(f"lambda records: [record.{attribute_path} for record in records]")


class PathProjection:
    """Builds a msgspec `record_type` that has only the given paths.

    >>> projection = PathProjection(["user.id"])
    >>> records = msgspec.json.decode(b'[{"user": {"id": 7}}, {}]', type=list[projection.record_type])
    >>> projection.bind_records(records)("user.id")
    [7, None]
    """

    def __init__(self, paths: Iterable[str], raw_paths: Iterable[str] = ()) -> None:
        """Values at `raw_paths` stay undecoded JSON. Raise ValueError if no record could have all `paths`."""
        self._keys_by_path = {path: parse_path(path) for path in paths}
        self._raw_keys = {parse_path(path) for path in raw_paths}
        self._attribute_names: dict[PathKeys, str] = {}
        self.record_type = self._build_type(())

    def bind_records(self, records: list[Any]) -> ColumnGetter:
        """Return a getter for the columns of `records`, which are instances of `record_type`."""

        @cache
        def get_column(keys: PathKeys) -> list[Any]:
            attributes = [self._attribute_names[keys[: depth + 1]] for depth in range(len(keys))]
            try:
                return make_column_getter(".".join(attributes))(records)
            except AttributeError:  # A missing parent defaults to an empty struct, but an explicit null is None.
                values: Iterable[Any] = records
                for attribute in attributes:
                    values = map(getattr, values, repeat(attribute), repeat(None))
                return list(values)

        return lambda path: get_column(self._keys_by_path[path])

    def _build_type(self, prefix: PathKeys) -> Any:
        """Return the type of the value at `prefix`."""
        suffixes = {
            path: keys[len(prefix) :] for path, keys in self._keys_by_path.items() if keys[: len(prefix)] == prefix
        }
        if suffixes and not any(suffixes.values()):
            return msgspec.Raw if prefix in self._raw_keys else Any
        if len({type(keys[0]) if keys else None for keys in suffixes.values()}) > 1:
            raise ValueError(
                f"no record can be read at all of {', '.join(suffixes)}: name the parts of an object, or the whole"
            )
        child_keys: list[Any] = list(dict.fromkeys(keys[0] for keys in suffixes.values()))
        is_list = bool(child_keys) and isinstance(child_keys[0], int)
        members = []
        keys_by_attribute = {}
        for index, key in enumerate(range(max(child_keys) + 1) if is_list else child_keys):
            attribute = f"field{index}"
            self._attribute_names[(*prefix, key)] = attribute
            keys_by_attribute[attribute] = str(key)
            child_type = self._build_type((*prefix, key)) if key in child_keys else msgspec.Raw
            if child_type in (Any, msgspec.Raw):
                members.append((attribute, child_type, None))
            else:
                members.append((attribute, child_type | None, child_type()))
        return msgspec.defstruct(
            "Projection", members, rename=keys_by_attribute, array_like=is_list, frozen=True, gc=False
        )
