"""Formats an object as YAML, with the owner of each line in a left column (the gutter)."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from .._text import format_count, sanitize_line
from .attribution import compute_attribution
from .masking import mask_secret_values
from .scalars import format_literal_block, format_scalar, format_string

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from .._objects import Obj
    from .attribution import Attribution, Field
    from .owners import Owner

TIME_FORMATS = ("relative", "absolute", "off")
_NO_OWNER = -1
_MAX_MANAGER_LENGTH = 128  # The API server's own limit.
_MAX_KEY_LENGTH = 1000  # YAML needs the explicit `?` form beyond 1,024.
_MAX_EXCERPT_LINES = 12  # For each field.
_SECONDS_PER_UNIT = (("year", 365 * 86400), ("month", 30 * 86400), ("day", 86400), ("hour", 3600), ("minute", 60))

# An index into Attribution.owners, and a line of YAML.
_Row = tuple[int, str]


@dataclass(frozen=True)
class BlameLines:
    """An object's annotated YAML with some fields selected. The indexes into `lines` are in ascending order."""

    lines: list[str]
    selected_indexes: list[int]  # Every line of the selected fields.
    excerpt_indexes: list[int]  # Their first lines, their parent keys and the names of parent list items.


def format_blame(obj: Obj, *, times: str = "relative", now: datetime | None = None) -> str:
    return format_attribution(compute_attribution(mask_secret_values(obj)), times=times, now=now)


def build_blame_lines(obj: Obj, paths: Iterable[Sequence[str | int]]) -> BlameLines:
    """Annotate the already masked `obj` with absolute times, and select the fields at `paths`.

    Each path segment is a map key, a list index or the `name` of a list item. Paths that do not exist are ignored.
    """
    attribution = compute_attribution(mask_secret_values(obj))
    document = _Document(attribution.root)
    selected_indexes: set[int] = set()
    excerpt_indexes: set[int] = set()
    for *ancestors, field in filter(None, map(attribution.root.resolve_path, paths)):
        selected_indexes.update(document.spans[field])
        excerpt_indexes.update(document.spans[field][:_MAX_EXCERPT_LINES])
        name_fields = [ancestor.find_child("name") for ancestor in (*ancestors, field) if isinstance(ancestor.key, int)]
        excerpt_indexes.update(
            document.spans[context_field].start for context_field in (*ancestors, *name_fields) if context_field
        )
    lines = _add_gutter(document.rows, attribution.owners, "absolute", None)
    return BlameLines(lines, sorted(selected_indexes), sorted(excerpt_indexes))


def format_attribution(attribution: Attribution, *, times: str = "relative", now: datetime | None = None) -> str:
    return "\n".join([*_add_gutter(_Document(attribution.root).rows, attribution.owners, times, now), ""])


class _Document:
    """An object as YAML. `rows` has each line with its owner, and `spans` has each field's range of lines."""

    def __init__(self, root: Field) -> None:
        self.rows: list[_Row] = []
        self.spans: dict[Field, range] = {}
        self._write_children(root, "", "", ())

    def _write_children(self, parent: Field, prefix: str, indent: str, item_owners: tuple[int, ...]) -> None:
        """Append the rows for the children of `parent`.

        A list item shares a line with its first child, so that child gets the item's dash in `prefix` and the item's
        owners in `item_owners`.
        """
        for field in parent.children:
            start, owners, child_indent = len(self.rows), field.owners or item_owners, indent + "  "
            lines = []
            if isinstance(field.key, int):
                head = prefix + "-"
            elif len(key := format_string(field.key)) <= _MAX_KEY_LENGTH:
                head = f"{prefix}{key}:"
            else:
                lines, head = [f"{prefix}? {key}"], indent + ":"
            if not field.children:
                literal = (
                    format_literal_block(field.value) if isinstance(field.value, str) and "\n" in field.value else None
                )
                if literal:
                    lines += [f"{head} {literal[0]}", *(line and child_indent + line for line in literal[1])]
                else:
                    lines.append(f"{head} {format_scalar(field.value)}")
                self._append_rows(owners, lines, indent)
            elif isinstance(field.key, int):
                self._write_children(field, head + " ", child_indent, owners)
            else:
                self._append_rows(owners, [*lines, head], indent)
                block_indent = indent if isinstance(field.value, list) else child_indent
                self._write_children(field, block_indent, block_indent, ())
            self.spans[field] = range(start, len(self.rows))
            prefix, item_owners = indent, ()

    def _append_rows(self, owners: tuple[int, ...], lines: list[str], indent: str) -> None:
        if len(lines) == 1 and len(owners) < 2:
            self.rows.append((owners[0] if owners else _NO_OWNER, lines[0]))
        else:  # Each additional owner gets a line, so that one shared field does not widen the gutter.
            lines += [indent + "# shared"] * (len(owners) - len(lines))
            self.rows.extend(zip(owners + (_NO_OWNER,) * (len(lines) - len(owners)), lines, strict=True))


def _add_gutter(rows: list[_Row], owners: list[Owner], times: str, now: datetime | None) -> list[str]:
    now = now or datetime.now(timezone.utc)
    owner_indexes = {owner_index for owner_index, _line in rows} - {_NO_OWNER}
    labels = {owner_index: _format_owner_label(owners[owner_index], times, now) + "  " for owner_index in owner_indexes}
    width = max(map(len, labels.values()), default=0)
    gutter = {owner_index: label.ljust(width) for owner_index, label in {_NO_OWNER: "", **labels}.items()}
    return [gutter[owner_index] + line for owner_index, line in rows]


def _format_owner_label(owner: Owner, times: str, now: datetime) -> str:
    time_text = ""
    if owner.time and times != "off":
        time_text = (times == "relative" and _format_age((now - owner.time).total_seconds())) or str(owner.timestamp)
    detail = f"{sanitize_line(owner.operation)[:_MAX_MANAGER_LENGTH]} {time_text}".strip()
    return f"{sanitize_line(owner.manager)[:_MAX_MANAGER_LENGTH]} ({detail})"


def _format_age(seconds: float) -> str:
    """Format `seconds` like "3 days ago". Return "" if clock skew puts the time a minute or more in the future."""
    for unit, unit_seconds in _SECONDS_PER_UNIT:
        if seconds >= unit_seconds:
            return f"{format_count(int(seconds // unit_seconds), unit)} ago"
    return "just now" if seconds > -60 else ""
