"""One-line descriptions of field managers, for plan rows and error messages."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from .._text import sanitize_line
from .attribution import compute_attribution
from .masking import mask_object
from .owners import parse_managed_fields
from .paths import format_key_subscript

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._objects import Obj
    from .attribution import Field
    from .owners import Owner

_MAX_VALUE_LENGTH = 60


def describe_field_owners(obj: Obj, path: Sequence[str | int]) -> str:
    """Describe the value and the owners of the field at `path`, or return "" if `obj` has no such field.

    Example: "minAvailable: 1, set by helm at or before 2026-03-02". Each segment of `path` is a map key, a list index
    or the `name` of a list item.
    """
    attribution = compute_attribution(mask_object(obj))
    fields = attribution.root.resolve_path(path)
    if not fields or fields[-1].value is None:
        return ""
    field = fields[-1]
    name = next(ancestor.key for ancestor in reversed(fields) if isinstance(ancestor.key, str))
    if field.key != path[-1]:
        name += format_key_subscript({"name": path[-1]})
    owner_indexes = sorted({index for descendant in field.iter_subtree() for index in descendant.owners})
    managers = " and ".join(dict.fromkeys(_format_owner(attribution.owners[index]) for index in owner_indexes))
    return sanitize_line(
        f"{name}{_format_short_value(field)}, {f'set {managers}' if managers else 'with no recorded owner'}"
    )


def find_last_manager(obj: Obj, ignoring: str) -> str:
    """Return the last field manager of `obj` other than `ignoring`, or "" if unknown. Status writes do not count."""
    owners = [owner for owner, _tree in parse_managed_fields(obj) if owner.subresource != "status"]
    owners = [owner for owner in owners if owner.manager != ignoring]
    timestamps = [(owner.time, index) for index, owner in enumerate(owners) if owner.time]
    if timestamps:
        return sanitize_line(owners[max(timestamps)[1]].manager)
    return sanitize_line(owners[0].manager) if len(owners) == 1 else ""


def _format_owner(owner: Owner) -> str:
    return f"by {owner.manager}" + (f" at or before {owner.time.date()}" if owner.time else "")


def _format_short_value(field: Field) -> str:
    is_nonempty_string = isinstance(field.value, str) and field.value != ""
    text = field.value if is_nonempty_string else json.dumps(field.value, ensure_ascii=False)
    if len(text) <= _MAX_VALUE_LENGTH:
        return f": {text}"
    return "" if field.children else f": {text[:_MAX_VALUE_LENGTH]}…"
