"""Matches an object's values against its managedFields to find the owners of each field."""

from __future__ import annotations

import json
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .._errors import MaintenanceError
from .._objects import Obj, get_nested
from .owners import Owner, parse_managed_fields
from .paths import format_index_subscript, format_key_subscript, format_value_subscript

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

MAX_DEPTH = 100
MAX_DEPTH_MESSAGE = f"it is nested more than {MAX_DEPTH} levels deep."
_INVALID_FIELDS_MESSAGE = "metadata.managedFields contains an invalid fieldsV1 value."

# For one field: each owner's index in managedFields, with that owner's fieldsV1 subtree for the field.
_FieldSets = list[tuple[int, Obj]]


class Ownership(Enum):
    """Whether a field is owned directly, as part of an atomic list or map, or not at all."""

    EXACT = "exact"
    ATOMIC = "atomic"  # Inside an atomic list or map.
    UNOWNED = "unowned"


@dataclass(slots=True, eq=False)
class Field:
    """A value at any depth of an object, with its owners."""

    key: str | int  # The map key or list index.
    path: str
    value: Any
    owners: tuple[int, ...]  # Indexes into Attribution.owners.
    ownership: Ownership
    is_atomic: bool = False  # A list or map that is owned as one value.
    children: Sequence[Field] = ()

    def iter_subtree(self) -> Iterator[Field]:
        """Yield this field and its descendants in document order."""
        pending = [self]
        while pending:
            field = pending.pop()
            yield field
            pending.extend(reversed(field.children))

    def find_child(self, segment: str | int) -> Field | None:
        """Return the child whose map key, list index or list item `name` is `segment`, or None."""
        if isinstance(self.value, list) and isinstance(segment, str):
            return next((item for item in self.children if get_nested(item.value, "name") == segment), None)
        return next((child for child in self.children if child.key == segment), None)

    def resolve_path(self, path: Sequence[str | int]) -> list[Field]:
        """Return the field at each segment of the relative `path`, or an empty list if `path` does not exist."""
        fields = [self]
        for segment in path:
            if (child := fields[-1].find_child(segment)) is None:
                return []
            fields.append(child)
        return fields[1:]


@dataclass(frozen=True)
class Attribution:
    """An object as a tree of fields, and the field managers that own them."""

    owners: list[Owner]
    root: Field


def compute_attribution(obj: Obj) -> Attribution:
    """Return the field tree of `obj`, with map keys sorted and metadata.managedFields omitted."""
    entries = parse_managed_fields(obj)
    if not all(isinstance(tree, dict) for _owner, tree in entries):
        raise MaintenanceError(_INVALID_FIELDS_MESSAGE)
    if isinstance(obj.get("metadata"), dict):
        obj = {**obj, "metadata": {key: value for key, value in obj["metadata"].items() if key != "managedFields"}}
    field_sets = [(owner_index, tree) for owner_index, (_owner, tree) in enumerate(entries)]
    root = Field("", "", obj, (), Ownership.UNOWNED, children=_build_map_children("", obj, field_sets, (), 1))
    return Attribution([owner for owner, _tree in entries], root)


def _build_field(
    key: str | int, path: str, value: Any, field_sets: _FieldSets, inherited_owners: tuple[int, ...], depth: int
) -> Field:
    """Return the Field for `value`. `inherited_owners` own the atomic list or map that contains it, if any."""
    owners: tuple[int, ...] = ()
    leaf_owners: tuple[int, ...] = ()  # The owners that list this field but none of its children.
    for owner_index, tree in field_sets:
        if not isinstance(tree, dict):
            raise MaintenanceError(_INVALID_FIELDS_MESSAGE)
        if not tree or "." in tree:
            owners += (owner_index,)
            if len(tree) < 2:
                leaf_owners += (owner_index,)
    if owners:
        field = Field(key, path, value, owners, Ownership.EXACT)
    else:
        field = Field(key, path, value, inherited_owners, Ownership.ATOMIC if inherited_owners else Ownership.UNOWNED)
    if isinstance(value, (dict, list)) and value:
        if depth >= MAX_DEPTH:
            raise MaintenanceError(MAX_DEPTH_MESSAGE)
        # A list or map is not atomic if any manager lists its children. A list item is the exception: its leaf_owners
        # also own every child that no other manager lists.
        field.is_atomic = bool(leaf_owners) and (len(leaf_owners) == len(field_sets) or isinstance(key, int))
        child_inherited_owners = leaf_owners if field.is_atomic else inherited_owners
        if isinstance(value, dict):
            field.children = _build_map_children(path, value, field_sets, child_inherited_owners, depth + 1)
        else:
            field.children = _build_list_children(path, value, field_sets, child_inherited_owners, depth + 1)
    return field


def _build_map_children(
    path: str, mapping: Obj, field_sets: _FieldSets, inherited_owners: tuple[int, ...], depth: int
) -> list[Field]:
    members = []
    for key in sorted(mapping):
        fields_key = "f:" + key
        child_sets = [(owner_index, tree[fields_key]) for owner_index, tree in field_sets if fields_key in tree]
        members.append(_build_field(key, f"{path}.{key}", mapping[key], child_sets, inherited_owners, depth))
    return members


def _build_list_children(
    path: str, items: list[Any], field_sets: _FieldSets, inherited_owners: tuple[int, ...], depth: int
) -> list[Field]:
    """Return a Field for each of `items`, matched by key fields, value or index, since fieldsV1 uses all three."""
    field_sets_by_subscript: dict[str, _FieldSets] = {}
    key_names: set[tuple[str, ...]] = set()
    is_set = False
    for owner_index, tree in field_sets:
        for fields_key, subtree in tree.items():
            if fields_key.startswith(("k:", "v:", "i:")):
                subscript, names = _parse_item_key(fields_key)
                field_sets_by_subscript.setdefault(subscript, []).append((owner_index, subtree))
                is_set = is_set or fields_key[0] == "v"
                key_names.add(names)
    sorted_key_names = sorted(filter(None, key_names), key=lambda names: (-len(names), names))
    fields = []
    for index, item in enumerate(items):
        subscripts = [
            *_format_key_subscripts(item, sorted_key_names),
            *([format_value_subscript(item)] if is_set else []),
            format_index_subscript(index),
        ]
        managed_subscripts = [
            subscript for subscript in dict.fromkeys(subscripts) if subscript in field_sets_by_subscript
        ]
        item_sets = [field_set for subscript in managed_subscripts for field_set in field_sets_by_subscript[subscript]]
        fields.append(
            _build_field(index, path + (managed_subscripts or subscripts)[0], item, item_sets, inherited_owners, depth)
        )
    return fields


def _format_key_subscripts(item: Any, key_names: list[tuple[str, ...]]) -> list[str]:
    if not key_names or not isinstance(item, dict):
        return []
    # The fieldsV1 key of a port includes the default protocol even if the port omits it.
    defaulted_item = {"protocol": "TCP", **item}
    keys = [{name: defaulted_item[name] for name in names if name in defaulted_item} for names in key_names]
    return [format_key_subscript(key) for key in keys if key]


@lru_cache(maxsize=4096)
def _parse_item_key(fields_key: str) -> tuple[str, tuple[str, ...]]:
    """Return the normalized subscript and the key field names for a `k:`, `v:` or `i:` key of fieldsV1."""
    try:
        parsed = json.loads(fields_key[2:])
        if fields_key[0] == "k":
            return format_key_subscript(parsed), tuple(sorted(parsed.keys()))
        return (format_value_subscript(parsed) if fields_key[0] == "v" else format_index_subscript(parsed)), ()
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise MaintenanceError(_INVALID_FIELDS_MESSAGE) from None
