"""The groups of people that an audit compares: by each attribute, by each pair of attributes, and by all together."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from ..schema.fields import IdField, LabelField
from ..schema.record_coercion import BadRecordError, coerce_column, coerce_frame

type GroupsLike = Mapping[Any, Mapping[str, Any]]
"""`{id: {attribute: value}}`, as a caller of the library may pass it."""

type Groups = Mapping[str, Mapping[str, str]]
"""`{id: {attribute: value}}`. An empty value is missing."""

type GroupKey = tuple[str, ...] | None
"""A person's value for each compared attribute, or None if any is missing."""


def coerce_groups(id_field: str, groups: GroupsLike) -> Groups:
    """Convert the ids and values of `groups` to text, as in events. Raises BadRecordError for an invalid one.

    >>> coerce_groups("user_id", {7: {"age": 40.0}, "u8": {"age": None}})
    {'7': {'age': '40'}, 'u8': {'age': ''}}
    """
    if not isinstance(groups, Mapping):
        raise BadRecordError(f"groups: expected a mapping from {id_field} to attributes, got {type(groups).__name__}")
    if not groups:
        return {}
    ids = coerce_column(id_field, IdField(), list(groups)).tolist()
    # `coerce_frame` rejects the values that are not mappings.
    fields = {name: LabelField() for values in groups.values() if isinstance(values, Mapping) for name in values}
    columns = {name: column.tolist() for name, column in (coerce_frame(groups.values(), fields) or {}).items()}
    return {id_: {name: column[row] for name, column in columns.items()} for row, id_ in enumerate(ids)}


def list_attribute_sets(groups: Groups) -> list[tuple[str, ...]]:
    """Return each attribute, each pair of attributes and, if there are more than two, all of them together."""
    attributes = sorted({attribute for values in groups.values() for attribute in values})
    attribute_sets: list[tuple[str, ...]] = [*combinations(attributes, 1), *combinations(attributes, 2)]
    if len(attributes) > 2:
        attribute_sets.append(tuple(attributes))
    return attribute_sets


def build_group_key(values: Mapping[str, str], attributes: Sequence[str]) -> GroupKey:
    """Return the group of a person with `values` in the comparison by `attributes`."""
    key = tuple(values.get(attribute) or "" for attribute in attributes)
    return key if all(key) else None


def describe_group(key: GroupKey, attributes: Sequence[str]) -> dict[str, str] | None:
    """Return the `group` of a report: its value for each of `attributes`, or None for the unknown group."""
    return None if key is None else dict(zip(attributes, key, strict=True))
