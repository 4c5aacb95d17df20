"""Asynchronous API requests, and the thread pool that sends them so that the control loop never blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._kube.errors import ApiError, Transient, Unauthorized

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from .._kube.client import Client
    from .._objects import Obj
    from .._read.live_snapshot import LiveSnapshot

_MAX_CONCURRENT_REQUESTS = 32


@dataclass(eq=False, kw_only=True)
class Request(ABC):
    """An API request. Its creator reads `result` or `error` in a later iteration, once `is_complete` is True."""

    is_complete: bool = False
    result: Obj | None = None
    error: ApiError | None = None  # Until the request is complete, the transient error that caused a retry.
    should_retry: bool = True  # Whether to retry after a transient error.

    @abstractmethod
    def send(self, client: Client) -> Obj | None:
        """Send the request with `client`, and return the object to store in the snapshot, if any."""


@dataclass(eq=False)
class Patch(Request):
    """A patch of `obj`. After a conflict, `change` is called again with the latest version."""

    obj: Obj
    change: Callable[[Obj], Obj | None]
    subresource: str | None = None

    def send(self, client: Client) -> Obj | None:
        return client.update(self.obj, self.change, self.subresource)


class RequestSender:
    """Sends requests in a thread pool, so that a slow or failing request does not delay the others."""

    def __init__(self, client: Client, live: LiveSnapshot) -> None:
        self._client, self._live = client, live
        self._pool = ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS)
        self._futures: dict[Request, Future[Obj | None]] = {}
        self._is_closed = False

    @property
    def is_idle(self) -> bool:
        return not self._futures

    @property
    def has_responses(self) -> bool:
        return any(future.done() for future in self._futures.values())

    def send(self, requests: Iterable[Request]) -> None:
        for request in requests:
            self._futures[request] = self._pool.submit(self._send_with_retries, request)

    def collect_responses(self) -> None:
        """Store each received response in its request and in the snapshot."""
        for request in [request for request, future in self._futures.items() if future.done()]:
            try:
                request.result, request.error = self._futures.pop(request).result(), None
            except Unauthorized:
                raise
            except ApiError as error:
                request.error = error
            request.is_complete = True
            if request.result:
                self._live.apply_response(request.result)

    def close(self) -> None:
        """Stop retrying, and wait for in-flight requests, so that no write is applied after a rollback."""
        self._is_closed = True
        self._pool.shutdown(cancel_futures=True)

    def _send_with_retries(self, request: Request) -> Obj | None:
        def may_retry(error: Transient) -> bool:
            request.error = error
            return request.should_retry and not self._is_closed

        return request.send(self._client.with_deadline(float("inf"), may_retry))
