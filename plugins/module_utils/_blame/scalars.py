"""Formats scalars as YAML. PyYAML's emitter is slow and does not report which field each line belongs to."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Any

from .paths import escape_character

_PLAIN_SCALAR = re.compile(r"(?:[\w/$(]|--?[\w/]).*(?<![ :])")
# Unquoted scalars that YAML 1.1 or 1.2 parses as a type other than string.
_NON_STRING_SCALAR = re.compile(
    r"y|n|yes|no|on|off|true|false|null|-?(0[xob][\da-f_]+|[\d_.:]+(e[-+]?\d+)?)|\d{4}-\d\d?-\d\d?([t ].*)?",
    re.IGNORECASE,
)


def format_scalar(value: Any) -> str:
    """Format `value`, a scalar or an empty list or map, on one line."""
    if isinstance(value, str):
        return format_string(value)
    if isinstance(value, float) and "." not in repr(value):
        return repr(value).replace("e", ".0e")  # YAML 1.1 parses 1e+20 as a string.
    return str(value) if type(value) is int else json.dumps(value)


@lru_cache(maxsize=4096)
def format_string(text: str) -> str:
    is_plain = text.isprintable() and bool(_PLAIN_SCALAR.fullmatch(text)) and ": " not in text and " #" not in text
    return text if is_plain and not _NON_STRING_SCALAR.fullmatch(text) else f'"{"".join(map(escape_character, text))}"'


def format_literal_block(text: str) -> tuple[str, list[str]] | None:
    """Return the header and lines of a literal block for `text`, or None if a block cannot represent it exactly."""
    lines = text.removesuffix("\n").split("\n")
    if not lines[0] or not lines[-1] or lines[0].startswith(" "):
        return None
    if not all(line.isprintable() and not line.endswith(" ") for line in lines):
        return None
    return "|" if text.endswith("\n") else "|-", lines
