"""A JSON client for the API server. It shares no code with the collection, so it can verify the collection."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from . import credentials

Json = dict[str, Any]
Objects = list[Json]


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


UNAVAILABLE = (ApiError, urllib3.exceptions.HTTPError)


class Api:
    """`kind` is a kind, plural or short name in any case: "Pod", "pods", "pdb"."""

    def __init__(self, kubeconfig: Path) -> None:
        self.server, _, user = credentials.read_kubeconfig(kubeconfig)
        self._headers = {"User-Agent": "lab"}
        if "token" in user:
            self._headers["Authorization"] = f"Bearer {user['token']}"
        self._pool = urllib3.PoolManager(
            ssl_context=credentials.create_client_context(kubeconfig),
            maxsize=16,
            timeout=60,
            retries=urllib3.Retry(1, respect_retry_after_header=False),
        )
        self._resources: dict[str, tuple[str, Json]] = {}

    def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json", **query: Any
    ) -> Any:
        """Send a request. Return the response body, decoded if it is JSON."""
        parameters = urlencode({key: value for key, value in query.items() if value is not None})
        response = self._pool.request(
            method,
            self.server + path + (f"?{parameters}" if parameters else ""),
            body=None if body is None else json.dumps(body),
            headers={**self._headers, "Content-Type": content_type},
        )
        if response.status >= 400:
            raise ApiError(response.status, f"{method} {path}: {response.data.decode()}")
        return response.json() if "json" in response.headers.get("Content-Type", "") else response.data.decode()

    def build_path(self, kind: str, name: str = "", namespace: str | None = None, subresource: str = "") -> str:
        prefix, resource = self._resolve_resource(kind)
        scope = f"namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return "/".join(filter(None, [prefix, scope, resource["name"], name, subresource]))

    def get(self, kind: str, name: str, namespace: str | None = None) -> Json:
        return self.request("GET", self.build_path(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str | None = None) -> Json | None:
        """Return the object, or None if it does not exist."""
        return self._request_ignoring_404("GET", self.build_path(kind, name, namespace))

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str | None = None, fields: str | None = None
    ) -> Objects:
        return self.request("GET", self.build_path(kind, "", namespace), labelSelector=labels, fieldSelector=fields)[
            "items"
        ]

    def create(self, obj: Json, namespace: str | None = None, *, manager: str = "lab") -> Json:
        path = self.build_path(obj["kind"], "", obj["metadata"].get("namespace", namespace))
        return self.request("POST", path, obj, fieldManager=manager)

    def apply(self, obj: Json, namespace: str | None = None, *, manager: str = "lab", force: bool = False) -> Json:
        """Apply `obj` with server-side apply."""
        path = self.build_path(obj["kind"], obj["metadata"]["name"], obj["metadata"].get("namespace", namespace))
        return self.request("PATCH", path, obj, "application/apply-patch+yaml", fieldManager=manager, force=force)

    def patch(
        self,
        kind: str,
        name: str,
        patch: Json | Objects,
        namespace: str | None = None,
        *,
        subresource: str = "",
        manager: str = "lab",
        strategic: bool = False,
    ) -> Json:
        """Send a dict as a merge patch (strategic if `strategic` is set), or a list as a JSON patch."""
        patch_type = "json" if isinstance(patch, list) else "strategic-merge" if strategic else "merge"
        path = self.build_path(kind, name, namespace, subresource)
        return self.request("PATCH", path, patch, f"application/{patch_type}-patch+json", fieldManager=manager)

    def delete(self, kind: str, name: str, namespace: str | None = None, *, grace: int | None = None) -> Json | None:
        """Delete the object without waiting. Ignore a 404 response."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        return self._request_ignoring_404("DELETE", self.build_path(kind, name, namespace), options)

    def _request_ignoring_404(self, method: str, path: str, body: Json | None = None) -> Json | None:
        try:
            return self.request(method, path, body)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _resolve_resource(self, kind: str) -> tuple[str, Json]:
        if kind.lower() not in self._resources:
            self._discover()
        return self._resources[kind.lower()]

    def _discover(self) -> None:
        groups = self.request("GET", "/apis")["groups"]
        for prefix in ["/api/v1", *(f"/apis/{group['preferredVersion']['groupVersion']}" for group in groups)]:
            try:
                resources = self.request("GET", prefix)["resources"]
            except ApiError:  # Tests break aggregated APIs on purpose.
                continue
            for resource in resources:
                if "/" not in resource["name"]:
                    for alias in (resource["kind"].lower(), resource["name"], *resource.get("shortNames", ())):
                        self._resources.setdefault(alias, (prefix, resource))


def is_ready(obj: Json) -> bool:
    """Return whether a pod or Node is Ready and not terminating."""
    conditions = obj.get("status", {}).get("conditions", ())
    ready = any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
    return ready and "deletionTimestamp" not in obj["metadata"]


def merge_recursively(base: Json, overrides: Json) -> Json:
    """Merge `overrides` into a copy of `base`. Lists are replaced, and None removes a key."""
    result = dict(base)
    for key, value in overrides.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merge_recursively(result.get(key, {}), value)
        else:
            result[key] = value
    return result
