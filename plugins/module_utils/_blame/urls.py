"""Masks the parts of a URL that carry credentials: the user information and the parameters."""

from __future__ import annotations

import re

MASK = "(masked)"
_WORD = re.compile(r'[^\s"]+')
# A query, or `name=value` in a fragment or after a semicolon, as in OAuth redirects and JDBC addresses.
_PARAMETERS = re.compile(r"\?.|[#;][\w.-]+=")
# Up to the last @, because people leave /, ? and @ unescaped in passwords. @sha256: is an image digest.
_USER = re.compile(r".*@(?!sha256:)")


def mask_urls(text: str) -> str:
    """Mask every URL in `text`. A path with a query, such as /ready?token=x, counts as a URL."""
    return _WORD.sub(lambda word: _mask_url(word[0]), text) if "/" in text or "?" in text else text


def mask_query(path: str) -> str:
    """Mask the query of `path`, a single HTTP path whose query may contain spaces and quotes."""
    address, _separator, query = path.partition("?")
    return mask_urls(f"{address}?{MASK}" if query else path)


def _mask_url(word: str) -> str:
    parameters = _PARAMETERS.search(word)
    address = word[: parameters.start()] if parameters else word
    if "/" not in address and not ("?" in word and "=" in word):
        return word
    scheme, slashes, _rest = address.partition("://")
    if slashes and (user := _USER.match(word, len(scheme))):
        if user.end() > len(address):  # Either a ? in the password or an @ in the query, so no part is safe.
            return f"{scheme}://{MASK}"
        address = f"{scheme}://{MASK}@{address[user.end() :]}"
    return f"{address}{parameters[0][0]}{MASK}" if parameters else address
