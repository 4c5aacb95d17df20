"""Gates that run a Prometheus instant query."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from ...module_utils._blame.urls import mask_urls
from ...module_utils._errors import MaintenanceError
from ...module_utils._text import format_truncated_list, sanitize_line

if TYPE_CHECKING:
    from collections.abc import Mapping

    from ...module_utils._objects import Obj

_RESPONSE_TIMEOUT_SECONDS = 10
_MAX_SERIES = 5
_HEADER_NAME = re.compile(r"[\w-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]+")
# Some Prometheus 2 releases list advice on the query among the warnings. The data is complete in that case.
_ADVICE_PREFIX = "PromQL info:"


@dataclass(frozen=True)
class PrometheusGate:
    """A gate that passes if its query returns no series. An error, a partial result or no response fails it."""

    url: str = field(repr=False)
    query: str
    bearer_token: str | None = field(repr=False)
    ca_cert: str | None
    timeout: float
    headers: Mapping[str, str] = field(repr=False)

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise MaintenanceError("gates: prometheus must be the server's http:// or https:// URL.")
        for index, (name, value) in enumerate(self.headers.items(), 1):
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                raise MaintenanceError(
                    f"gates: entry {index} of headers must be a header name with one line of ASCII text."
                )
            if name.lower() == "authorization" and (self.bearer_token or parts.username):
                raise MaintenanceError(
                    "gates: headers sets Authorization. Remove it, or bearer_token and the URL's user."
                )

    def get_wait_reason(self) -> str:
        """Return why the gate fails, or "" if it passes."""
        try:
            series = self._run_query()
        except MaintenanceError as failure:
            return f"the gate on {self.query}: {mask_urls(self.url)} {failure}"
        return (
            f"the gate on {self.query}: {format_truncated_list(sorted(map(_format_series, series)), _MAX_SERIES)}"
            if series
            else ""
        )

    def _run_query(self) -> list[Obj]:
        import requests

        parts = urlsplit(self.url)
        address = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=f"{parts.path.rstrip('/')}/api/v1/query")
        token = "".join((self.bearer_token or "").strip().removeprefix("Bearer ").split())
        headers = {**self.headers, **({"Authorization": f"Bearer {token}"} if token else {})}
        auth: Any = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        if "authorization" in map(str.lower, headers):
            auth = _preserve_authorization
        try:
            response = requests.get(
                address.geturl(),
                params={"query": self.query},
                headers=headers,
                auth=auth,
                verify=self.ca_cert or True,
                timeout=_RESPONSE_TIMEOUT_SECONDS,
                allow_redirects=False,
            )
        except requests.exceptions.SSLError:
            raise MaintenanceError("has a certificate that is not trusted; set the gate's ca_cert") from None
        except (OSError, ValueError) as error:  # Their messages quote the URL and the headers.
            raise MaintenanceError(f"did not respond ({type(error).__name__})") from None
        try:
            body = json.loads(response.content)
            if body["status"] != "success":
                raise MaintenanceError(f"answered: {sanitize_line(body['error'])[:300]}")
            if body["data"]["resultType"] not in ("vector", "matrix"):
                raise MaintenanceError(
                    f"returned a {sanitize_line(body['data']['resultType'])}, where series are expected"
                )
            _require_complete_result(body)
            return [dict(series["metric"]) for series in body["data"]["result"]]
        except (ValueError, KeyError, TypeError):
            raise MaintenanceError(f"returned HTTP {response.status_code} without a Prometheus result") from None


def _preserve_authorization(request: object) -> object:
    """Return `request` unchanged. Without an `auth` callable, requests overwrites Authorization from .netrc."""
    return request


def _require_complete_result(body: Obj) -> None:
    """Thanos and VictoriaMetrics answer "success" while a store is down, so an absent series proves nothing."""
    warnings = [text for text in map(sanitize_line, body.get("warnings") or ()) if not text.startswith(_ADVICE_PREFIX)]
    if warnings:
        raise MaintenanceError(
            f"answered with warnings, so series may be missing: {format_truncated_list(warnings, 3, '; ')[:600]}"
        )
    if body.get("isPartial"):
        raise MaintenanceError("answered with isPartial=true, so series may be missing")


def _format_series(metric: Obj) -> str:
    labels = ",".join(f'{key}="{value}"' for key, value in metric.items() if key != "__name__")
    return mask_urls(sanitize_line(f"{metric.get('__name__', '')}{{{labels}}}"))[:300]
