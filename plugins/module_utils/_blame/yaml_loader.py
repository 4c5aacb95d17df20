"""PyYAML's safe loader, configured for Kubernetes objects. Errors never quote the input, which may be a Secret."""

from __future__ import annotations

import math
import re
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.constructor import ConstructorError
from yaml.cyaml import CSafeLoader

from .._errors import MaintenanceError
from .attribution import MAX_DEPTH, MAX_DEPTH_MESSAGE

MAX_ALIAS_EXPANSION = 5_000_000  # The approximate number of characters that aliases may add to a file.
_NODE_OVERHEAD = 10  # Added to each node's length, so that empty values count too.
_SYNTAX_HINT = "Look for a tab, a no-break space, a Markdown fence, a // comment, wrong indentation or a cut-off end."
_TAG = "tag:yaml.org,2002:"
# Unquoted scalars as Kubernetes parses them. Unlike in PyYAML, dates and 1:30 are strings, and 1e6 is a number.
_SCALARS = {
    "null": r"|~|null|Null|NULL",
    "bool": r"true|True|TRUE|yes|Yes|YES|on|On|ON|false|False|FALSE|no|No|NO|off|Off|OFF",
    "int": r"[-+]?(0|[1-9][0-9]{0,40}|0x[0-9a-fA-F]{1,40}|0o?[0-7]{1,40})",
    "float": r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
}
_SCALAR = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _SCALARS.items()))


def parse_yaml(data: bytes) -> list[Any]:
    """Parse every document in `data`, using only JSON types."""
    try:
        return list(yaml.load_all(data, _Loader))
    except ConstructorError as error:  # With the tags that _Loader assigns, only a merge key can raise this.
        raise _build_line_error(error.problem_mark, "merges a value that is not a map.") from None
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml's parser has a separate depth limit.
            raise MaintenanceError(MAX_DEPTH_MESSAGE) from None
        mark = error.problem_mark
        location = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise MaintenanceError(f"it is not valid YAML or JSON{location}. {_SYNTAX_HINT}") from None
    except yaml.YAMLError:
        raise MaintenanceError("it is not text in UTF-8, or in UTF-16 with a byte-order mark.") from None


class _Loader(Composer, CSafeLoader):
    """A safe loader that limits nesting and alias expansion, parses keys as strings and rejects duplicate keys.

    Composer is the first base class so that it replaces the C composer, which has no hook for these checks.
    """

    def __init__(self, data: bytes) -> None:
        CSafeLoader.__init__(self, data)
        Composer.__init__(self)
        self._depth = 0
        self._size = 0  # The total size of the nodes so far, with aliases expanded.
        self._expansion = 0  # The part of _size that aliases added.
        self._anchor_sizes: dict[str, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        is_key = isinstance(parent, yaml.MappingNode) and index is None
        if is_key and not isinstance(event, yaml.ScalarEvent):
            raise _build_line_error(
                event.start_mark, "has a key that is not a string. Is this a template, not a saved object?"
            )
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(event)
            return super().compose_node(parent, index)
        if self._depth > 2 * MAX_DEPTH:  # A List and managedFields add levels to those of the object.
            raise MaintenanceError(MAX_DEPTH_MESSAGE)
        event.tag = _TAG + _resolve_scalar_type(event, is_key) if isinstance(event, yaml.ScalarEvent) else None
        self.anchors.pop(event.anchor, None)  # YAML allows redefining an anchor, but PyYAML rejects it.
        size_before = self._size
        self._size += _NODE_OVERHEAD + len(getattr(event, "value", ""))
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            self._anchor_sizes[event.anchor] = self._size - size_before
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen_keys = set()
        for key, _value in node.value:
            if key.value in seen_keys and key.tag != _TAG + "merge":
                raise _build_line_error(key.start_mark, "repeats a key. Put a line of --- between objects.")
            seen_keys.add(key.value)
        return node

    def _count_alias(self, event: Any) -> None:
        anchor_node = self.anchors.get(event.anchor)
        # Without an end_mark, the alias is inside its own anchor.
        if anchor_node is None or anchor_node.end_mark is None:
            raise _build_line_error(
                event.start_mark, "has an alias with no complete anchor before it. Quote text that starts with *."
            )
        self._size += self._anchor_sizes[event.anchor]
        self._expansion += self._anchor_sizes[event.anchor]
        if self._expansion > MAX_ALIAS_EXPANSION:
            raise MaintenanceError(f"its YAML aliases expand to more than {MAX_ALIAS_EXPANSION:,} characters.")


def _resolve_scalar_type(event: yaml.ScalarEvent, is_key: bool) -> str:
    """Return a type that matches `event.value` even if its tag does not: PyYAML's error would quote the value."""
    if is_key:
        return "merge" if event.value == "<<" and not event.style else "str"
    tag = (event.tag or "").removeprefix(_TAG)
    is_string = tag in ("!", "str") or (bool(event.style) and tag not in _SCALARS)
    match = None if is_string else _SCALAR.fullmatch(event.value)
    if not match or (match.lastgroup == "float" and math.isinf(float(event.value))):
        return "str"
    return str(match.lastgroup)


def _build_line_error(mark: Any, problem: str) -> MaintenanceError:
    return MaintenanceError(f"line {mark.line + 1} {problem}")
