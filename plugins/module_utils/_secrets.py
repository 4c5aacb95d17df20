"""Masks secrets in free text, such as the output of a failed task."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

from ._blame.urls import MASK, mask_urls

_MIN_LITERAL_LENGTH = 6  # Shorter values occur in unrelated text by chance.
_SECRET_NAME = (
    r"(?:password|passwd|passphrase|(?<![a-z])pass|pwd|secret|token|credentials?|basic_auth"
    r"|(?:api|access|account|private|secret)[_-]?key|key-data)"
)
_SECRET_OPTION = re.compile(rf"(?:{_SECRET_NAME}|^headers|^notify|^reboot_required_command)$", re.I)
_QUOTE = r"""\\?["']"""
_VALUE = rf"""(?:{re.escape(MASK)}(?=[,}}\]])|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|\S+)"""
# In each pattern, group 1 is kept and the rest of the match is masked.
_SECRET_PATTERNS = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"((?:authorization|cookie)(?:{_QUOTE})?[:=] *)(?:[a-z-]+ +(?=\S))?{_VALUE}",
        r"(\bbearer +)(?!token\b)\S+",
        rf"({_SECRET_NAME}(?:{_QUOTE})? *=(?![=~]) *){_VALUE}",
        # A name after a slash is an object name, as in "shop/token: not Ready".
        rf"((?<![\w./-])[\w.-]*{_SECRET_NAME}(?:{_QUOTE})? *: *){_VALUE}",
        rf"((?<![\w-])--[\w-]*{_SECRET_NAME} +)(?!-){_VALUE}",
        r"((?<![\w-])(?:-u|--user)[ =]+[^\s:]+:)\S+",
        r"((?<![\w.:/-])[\w.-]+:)[^\s/]{1,256}(?=@(?!sha256:)\w)",
    )
]
_WORD = re.compile(r"\S+")
# Stricter than mask_urls, which would treat a JMESPath filter as a URL query.
_URL_MARKER = re.compile(r"://|(?<!\[)\?[\w.-]+=")
_URL_PASSWORD = re.compile(r"://[^\s:/]*:(\S+)@")


def mask_secrets(text: str, secret_values: Iterable[str] = ()) -> str:
    """Return `text` without `secret_values`, URL credentials, and the values of names such as password or token."""
    for value in sorted(secret_values, key=len, reverse=True):
        text = text.replace(value, MASK)
    text = _WORD.sub(lambda word: mask_urls(word[0]) if _URL_MARKER.search(word[0]) else word[0], text)
    for pattern in _SECRET_PATTERNS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def find_secret_values(options: Mapping[str, object]) -> frozenset[str]:
    """Return the values of the secret options, at any depth of `options`, and the passwords in its URLs."""
    values = (line.strip() for value in _iter_secret_values(options, is_secret=False) for line in value.splitlines())
    return frozenset(value for value in values if len(value) >= _MIN_LITERAL_LENGTH)


def _iter_secret_values(value: object, *, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _iter_secret_values(item, is_secret=is_secret or bool(_SECRET_OPTION.search(str(name))))
    elif isinstance(value, list):
        for item in value:
            yield from _iter_secret_values(item, is_secret=is_secret)
    elif isinstance(value, str):
        for password in _URL_PASSWORD.findall(value):
            yield from (password, unquote(password))
        if is_secret:
            yield value.strip().removeprefix("Bearer ")
            yield from (word for word in value.split() if "://" in word)  # notify may hold several URLs.
