"""Formats the list subscripts of a field path as the API server does in an apply conflict."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._objects import Obj

_GO_ESCAPES = {char: f"\\{letter}" for char, letter in zip('\a\b\f\n\r\t\v"\\', 'abfnrtv"\\', strict=True)}


def format_key_subscript(key: Obj) -> str:
    return f"[{','.join([f'{name}={_format_value(key[name])}' for name in sorted(key)])}]"


def format_value_subscript(value: Any) -> str:
    return f"[={_format_value(value)}]"


def format_index_subscript(index: int) -> str:
    return f"[{index}]"


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        needs_no_escape = value.isprintable() and '"' not in value and "\\" not in value
        return f'"{value if needs_no_escape else "".join(map(escape_character, value))}"'
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, dict):
        return "".join(f"{name}={_format_value(value[name])}" for name in sorted(value))
    return json.dumps(value).removesuffix(".0")


def escape_character(char: str) -> str:
    """Escape `char` for a double-quoted string as Go's %q does. The result is also valid in YAML."""
    if char in _GO_ESCAPES:
        return _GO_ESCAPES[char]
    if char.isprintable():
        return char
    code = ord(char)
    return f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
