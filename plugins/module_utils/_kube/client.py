"""A JSON client for the API server that retries requests until a deadline."""

from __future__ import annotations

import json
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field
from email.utils import formatdate, parsedate_to_datetime
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

from .._objects import Obj, get_name, get_namespace, get_uid
from .connection import ApiConnection, Credentials
from .errors import ApiError, Conflict, Expired, NotFound, Transient, Unauthorized, classify_error
from .resources import BY_KIND, PODS, Resource

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from urllib3 import BaseHTTPResponse

T = TypeVar("T")
R = TypeVar("R")

FIELD_MANAGER = "graceful.k8s"  # Flux reverts the fields of managers named kubectl*.
JSON = "application/json"
PARALLEL_REQUESTS = 16
WATCH_SECONDS = 10
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_POD_STATUS = re.compile(r"/api/v1/namespaces/[^/]+/pods/[^/]+/status$")
_PAGE_SIZE = 1000
_CONNECT_TIMEOUT_SECONDS = 3
_RETRY_TIMEOUT_SECONDS = 45
_RESPONSE_TIMEOUT_SECONDS = 10
_PAGE_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Listing:
    """The items of a list response, and the resourceVersion from which a watch can start."""

    items: list[Obj]
    version: str


def map_in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    items = list(items)
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return list(pool.map(function, items))


@dataclass
class _ServerState:
    """State derived from the API server's latest response."""

    has_responded: bool = False
    clock: tuple[str, float] = field(default_factory=lambda: (formatdate(usegmt=True), time.monotonic()))


class Client:
    """A connection to the API server that threads may share.

    Each of `checkpoints` runs before every request, and raises to stop it. Each of `write_guards` does the same
    before every request other than a GET, and receives its path.
    """

    def __init__(self, credentials: Credentials, checkpoint: Callable[[], None] = lambda: None) -> None:
        self.credentials = credentials
        self.checkpoints = [checkpoint]
        self.write_guards: list[Callable[[str], None]] = []
        self.forbidden_resources: set[str] = set()  # Those for which optional requests are not tried again.
        # If set, it receives an IP address and a port, and returns why the API server there is not ready, or "".
        self.probe_api_server: Callable[[str, int], str] | None = None
        self._connection = ApiConnection(credentials)
        self.server, self.context_name = self._connection.server, self._connection.context_name
        self._server_state = _ServerState()
        self._deadline: float | None = None
        self._may_retry: Callable[[Transient], bool] = lambda _error: True

    def run_checkpoints(self) -> None:
        for checkpoint in self.checkpoints:
            checkpoint()

    def get_cluster_time(self) -> float:
        """Return the API server's time, up to one second behind. The local clock may be skewed."""
        date, received_at = self._server_state.clock
        return parsedate_to_datetime(date).timestamp() + time.monotonic() - received_at

    def with_deadline(self, deadline: float, may_retry: Callable[[Transient], bool] = lambda _error: True) -> Client:
        """Return a client that shares this connection and retries until `deadline` on the monotonic clock."""
        client = copy(self)
        client._deadline, client._may_retry = deadline, may_retry
        return client

    def with_timeout(self, seconds: float) -> Client:
        return self.with_deadline(time.monotonic() + seconds)

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Obj | None = None,
        body: Obj | None = None,
        accept: str = JSON,
        retry: bool = True,
        timeout: float = _RESPONSE_TIMEOUT_SECONDS,
    ) -> Obj:
        started_at, backoff = time.monotonic(), 0.1
        while True:
            retry_deadline = self._deadline or started_at + (
                _RETRY_TIMEOUT_SECONDS if self._server_state.has_responded else _CONNECT_TIMEOUT_SECONDS
            )
            attempt_timeout = min(timeout, max(self._deadline - time.monotonic(), 3)) if self._deadline else timeout
            try:
                data = self._send(method, path, query, body, accept, attempt_timeout).data
            except Transient as error:
                delay = max(error.retry_after, backoff * random.uniform(0.5, 1))
                is_past_deadline = time.monotonic() + delay > (
                    self._deadline or retry_deadline + error.retry_after * 10
                )
                if not (retry and self._may_retry(error)) or is_past_deadline:
                    raise
                self.sleep(delay)
                backoff = min(backoff * 2, 2)
                continue
            try:
                response_body: Obj = json.loads(data)
            except ValueError:
                raise ApiError(f"{self.server} is not a Kubernetes API server: {path} is not JSON.") from None
            return response_body

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            self.run_checkpoints()
            time.sleep(min(remaining_seconds, 0.2))

    def get(self, resource: Resource, name: str, namespace: str | None = None) -> Obj:
        return self.request("GET", resource.build_path(namespace, name))

    def find(self, resource: Resource, name: str, namespace: str | None = None) -> Obj | None:
        try:
            return self.get(resource, name, namespace)
        except NotFound:
            return None

    def refresh(self, obj: Obj) -> Obj | None:
        """Return the latest version of `obj`, or None if it was deleted or recreated with another UID."""
        latest = self.find(BY_KIND[obj["kind"]], get_name(obj), get_namespace(obj))
        return latest if latest and get_uid(latest) == get_uid(obj) else None

    def list(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        labels: str | None = None,
        fields: str | None = None,
        metadata_only: bool = False,
        transform: Callable[[Obj], Obj | None] = lambda obj: obj,
        retry: bool = True,
        cached: bool = False,
    ) -> Listing:
        """List all pages. `transform` trims or drops each object as it arrives, which limits memory use.

        A `cached` list may be slightly stale, but uses the API server's watch cache index. A consistent list may scan
        all objects in etcd.
        """
        query: Obj = {"labelSelector": labels, "fieldSelector": fields, "limit": None if fields else _PAGE_SIZE}
        query["resourceVersion"] = "0" if cached else None
        accept = _METADATA_ONLY if metadata_only else JSON
        items: list[Obj] = []
        while True:
            try:
                page = self.request(
                    "GET",
                    resource.build_path(namespace),
                    query=query,
                    accept=accept,
                    retry=retry,
                    timeout=_PAGE_TIMEOUT_SECONDS,
                )
            except Expired:
                if not query.pop("continue", None):
                    raise
                items = []
                continue
            for obj in page.get("items") or []:
                obj.update(kind=resource.kind, apiVersion=resource.api_version)
                if (transformed := transform(obj)) is not None:
                    items.append(transformed)
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return Listing(items, page["metadata"].get("resourceVersion", ""))

    def get_resource_version(self, resource: Resource) -> str:
        """Return the current resourceVersion of `resource`. A watch from it receives every later change."""
        page = self.request("GET", resource.build_path(), query={"limit": 1}, accept=_METADATA_ONLY)
        return str(page["metadata"]["resourceVersion"])

    def watch(
        self, resource: Resource, version: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Iterator[tuple[str, Obj]]:
        """Yield the events after `version` for WATCH_SECONDS. Raise Transient if the connection fails or hangs."""
        from urllib3.exceptions import HTTPError

        query = {"watch": 1, "resourceVersion": version, "allowWatchBookmarks": 1, "timeoutSeconds": WATCH_SECONDS}
        query.update(labelSelector=labels, fieldSelector=fields)
        response = self._send("GET", resource.build_path(namespace), query, None, JSON, WATCH_SECONDS + 2, stream=True)
        try:
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    status = event["object"]
                    raise classify_error(
                        f"watch {resource.plural}", status.get("code", 500), json.dumps(status).encode()
                    )
                yield event["type"], event["object"]
        except (HTTPError, ValueError) as error:
            raise Transient(f"The watch on {resource.plural} failed: {error}") from None
        finally:
            response.close()

    def create(self, resource: Resource, obj: Obj, *, retry: bool = True) -> Obj:
        path = resource.build_path(dict(obj.get("metadata", {})).get("namespace"))
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **obj}
        return self.request("POST", path, query={"fieldManager": FIELD_MANAGER}, body=body, retry=retry)

    def update(self, obj: Obj, build_patch: Callable[[Obj], Obj | None], subresource: str | None = None) -> Obj | None:
        """Apply the merge patch that `build_patch` returns for `obj`. Return None if `obj` was deleted.

        The patch has a resourceVersion precondition. After a conflict or a lost response, `build_patch` is called with
        the latest version, and returns None if no change is needed.
        """
        path = BY_KIND[obj["kind"]].build_path(get_namespace(obj), get_name(obj), subresource)
        current: Obj | None = obj
        started_at = time.monotonic()
        while current is not None and (patch := build_patch(current)) is not None:
            patch.setdefault("metadata", {})["resourceVersion"] = current["metadata"]["resourceVersion"]
            try:
                return self.request("PATCH", path, query={"fieldManager": FIELD_MANAGER}, body=patch)
            except NotFound:
                return None
            except Conflict:
                if time.monotonic() - started_at > _RETRY_TIMEOUT_SECONDS:
                    raise
                current = self.refresh(obj)
        return current

    def delete(self, obj: Obj, *, grace_period: int | None = None, same_version: bool = False) -> None:
        """Delete `obj` with a UID precondition. Raise NotFound or Conflict if it was deleted or has changed."""
        path = BY_KIND[obj["kind"]].build_path(get_namespace(obj), get_name(obj))
        self.request("DELETE", path, body=_build_delete_options(obj, grace_period, same_version))

    def evict(
        self, pod: Obj, *, grace_period: int | None = None, same_version: bool = False, dry_run: bool = False
    ) -> None:
        """Evict `pod` with a UID precondition. Do not retry: only the caller knows whether that is still safe."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": get_name(pod), "namespace": get_namespace(pod)},
            "deleteOptions": _build_delete_options(pod, grace_period, same_version),
        }
        path = PODS.build_path(get_namespace(pod), get_name(pod), "eviction")
        self.request("POST", path, query={"dryRun": dry_run and "All"}, body=body, retry=False)

    def _send(
        self,
        method: str,
        path: str,
        query: Obj | None,
        body: Obj | None,
        accept: str,
        timeout: float,
        *,
        stream: bool = False,
    ) -> BaseHTTPResponse:
        for guard in self.write_guards if method != "GET" else ():
            guard(path)
        parameters = urlencode({key: value for key, value in (query or {}).items() if value})
        url = f"{self.server}{path}?{parameters}".removesuffix("?")
        extra_headers = {"Accept": accept, "User-Agent": FIELD_MANAGER}
        if body is not None:
            # A status has a list of conditions, which only a strategic patch merges by type.
            patch_type = f"application/{'strategic-' if _POD_STATUS.match(path) else ''}merge-patch+json"
            extra_headers["Content-Type"] = patch_type if method == "PATCH" else JSON
        if not stream:
            extra_headers["Accept-Encoding"] = "gzip"
        payload = None if body is None else json.dumps(body).encode()
        response = self._send_http_request(method, url, extra_headers, payload, timeout, stream)
        if response.status == 401:
            self._connection.reauthenticate()
            response = self._send_http_request(method, url, extra_headers, payload, timeout, stream)
        if response.status == 401:
            raise Unauthorized(f"{self.server} rejected the credentials (401 Unauthorized).", 401)
        self._server_state.has_responded = True
        if date := response.headers.get("Date"):
            self._server_state.clock = (date, time.monotonic())
        if response.status >= 300:
            raise classify_error(
                f"{method} {path}", response.status, response.data, response.headers.get("Retry-After", "")
            )
        return response

    def _send_http_request(
        self, method: str, url: str, extra_headers: dict[str, str], payload: bytes | None, timeout: float, stream: bool
    ) -> BaseHTTPResponse:
        from urllib3 import Timeout
        from urllib3.exceptions import HTTPError, LocationValueError, SSLError

        self.run_checkpoints()
        headers = self._connection.build_headers()
        headers.update(extra_headers)
        options: dict[str, Any] = {"retries": False, "redirect": False, "preload_content": not stream}
        try:
            return self._connection.pool.urlopen(
                method,
                url,
                body=payload,
                headers=headers,
                timeout=Timeout(connect=min(timeout, 5), read=timeout),
                **options,
            )
        except HTTPError as error:
            is_permanent = isinstance(error, LocationValueError) or (
                isinstance(error, SSLError) and "CERTIFICATE" in str(error).upper()
            )
            raise (ApiError if is_permanent else Transient)(f"Cannot reach {self.server}: {error}") from None


def _build_delete_options(obj: Obj, grace_period: int | None, same_version: bool) -> Obj:
    version = {"resourceVersion": obj["metadata"]["resourceVersion"]} if same_version else {}
    return {"preconditions": {"uid": get_uid(obj), **version}, "gracePeriodSeconds": grace_period}
