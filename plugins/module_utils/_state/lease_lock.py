"""The Lease that prevents concurrent runs and stores the records of unfinished cycles."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from copy import deepcopy
from typing import TYPE_CHECKING

from .._clock import format_current_time, parse_timestamp
from .._errors import LockLostError, MaintenanceError, PreconditionError
from .._kube.access import Permission, build_permissions
from .._kube.errors import ApiError, Conflict, Forbidden, NotFound, Transient
from .._kube.resources import EVENTS, LEASES
from .._objects import Obj, get_annotations, get_nested
from .records import ACTIVITY_ANNOTATION, RECORD_ANNOTATION, LeaseRecord, encode_record

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._events.event_log import EventLog
    from .._kube.client import Client

LEASE_NAME = "graceful-node-maintenance"
EXPIRY_SECONDS = 10
SHUTDOWN_ACTIVITY = "rolling back after its playbook ended"
_MAX_SHUTDOWN_SECONDS = 120
_RENEW_INTERVAL_SECONDS = 2
_RENEW_DEADLINE_SECONDS = 6  # Leaves the rest of EXPIRY_SECONDS for a write to reach the API server.
_MAX_ACTIVITY_LENGTH = 1000
_NAMESPACE_WORKAROUND = "If that namespace is read-only, as on GKE Autopilot, set lock_namespace to a writable one."


def get_holder(lease: Obj | None) -> str:
    return str(get_nested(lease, "spec", "holderIdentity", default=""))


class LeaseLock:
    """The lock, as seen by one holder. `lease` is the version that was last read or written."""

    def __init__(self, client: Client, namespace: str, holder: str) -> None:
        self._client, self._namespace, self._holder = client, namespace, holder
        self.lease: Obj | None = None
        self._renewal_mutex = threading.Lock()

    @property
    def permissions(self) -> list[Permission]:
        lease_permissions = build_permissions("get patch delete", LEASES, namespace=self._namespace, name=LEASE_NAME)
        return [*lease_permissions, Permission("create", LEASES, self._namespace, workaround=_NAMESPACE_WORKAROUND)]

    @property
    def is_held(self) -> bool:
        return get_holder(self.lease) == self._holder

    @property
    def is_held_by_other(self) -> bool:
        return bool(get_holder(self.lease)) and not self.is_held

    def read(self, client: Client | None = None) -> None:
        self.lease = (client or self._client).find(LEASES, LEASE_NAME, self._namespace)

    def wait_until_free(self, event_log: EventLog) -> None:
        """Wait for another holder's lock to expire. Raise PreconditionError if that holder renews it.

        Clocks may differ between machines, so the Lease must be observed unchanged for its full duration.
        The holder may renew it while it rolls back a cancelled run.
        """
        initial_lease, start_time = self.lease, time.monotonic()
        duration = min(get_nested(initial_lease, "spec", "leaseDurationSeconds", default=EXPIRY_SECONDS), 60)
        deadline = start_time + duration
        with event_log.override_status("acquiring the lock"):
            while self.is_held_by_other and time.monotonic() < deadline:
                event_log.report_wait_reason(f"the lock of {get_holder(initial_lease)} to expire")
                self._client.sleep(0.5)
                self.read()
                if self.is_held_by_other and get_nested(self.lease, "spec") != get_nested(initial_lease, "spec"):
                    is_shutting_down = get_annotations(self.lease or {}).get(ACTIVITY_ANNOTATION) == SHUTDOWN_ACTIVITY
                    if not is_shutting_down or time.monotonic() > start_time + _MAX_SHUTDOWN_SECONDS:
                        raise self._build_held_error()
                    initial_lease, deadline = self.lease, time.monotonic() + duration

    def acquire(self) -> None:
        """Acquire the Lease, provided that it has not changed since `wait_until_free` read it.

        Afterwards, the client calls `guard_write` before each write.
        """
        expected_spec, now = get_nested(self.lease, "spec"), format_current_time("microseconds")
        spec = {
            "holderIdentity": self._holder,
            "leaseDurationSeconds": EXPIRY_SECONDS,
            "acquireTime": now,
            "renewTime": now,
        }
        if self.lease:
            self.lease = self._client.update(
                self.lease, lambda lease: {"spec": spec} if lease["spec"] == expected_spec else None
            )
        if self.lease is None:
            try:
                metadata = {"namespace": self._namespace, "name": LEASE_NAME}
                self.lease = self._client.create(LEASES, {"metadata": metadata, "spec": spec})
            except Conflict:
                self.read()
            except NotFound:
                raise PreconditionError(
                    f"lock_namespace: there is no namespace {self._namespace!r}. Create it, or name an existing one."
                ) from None
            except Forbidden as error:
                raise PreconditionError(
                    f"Cannot create the lock in lock_namespace={self._namespace}: {error}\n{_NAMESPACE_WORKAROUND}"
                ) from None
        if not self.is_held:
            raise self._build_held_error()
        self._client.write_guards.append(self.guard_write)

    def renew_until_released(self, get_activity: Callable[[], str], wait_for_release: Callable[[float], bool]) -> None:
        """Renew the Lease until it is lost, or until `wait_for_release(seconds)` returns True.

        Each attempt has a short timeout, so that several fit within EXPIRY_SECONDS.
        """
        interval_seconds: float = _RENEW_INTERVAL_SECONDS
        while self.is_held and not wait_for_release(interval_seconds):
            patch = {"metadata": {"annotations": {ACTIVITY_ANNOTATION: get_activity()[:_MAX_ACTIVITY_LENGTH]}}}
            try:
                self._patch_lease(
                    {**patch, "spec": {"renewTime": format_current_time("microseconds")}},
                    self._client.with_timeout(_RENEW_INTERVAL_SECONDS),
                )
                interval_seconds = _RENEW_INTERVAL_SECONDS
            except ApiError:
                interval_seconds = 0.2

    def guard_write(self, path: str) -> None:
        """Allow a write to `path` only while no other run can have acquired the Lease.

        Past the renew deadline, a renewal must succeed first. If the API server is unavailable, raise Transient:
        the write is then retried, and the run survives an outage during which no other run acquired the Lease.
        """
        if path == LEASES.build_path(self._namespace, LEASE_NAME) or path.endswith(f"/{EVENTS.plural}"):
            return  # A write to the Lease checks its holder, and an Event changes nothing.
        if self._is_within_renew_deadline():
            return
        # One thread renews for all. Concurrent renewals would conflict with each other until they time out.
        if not self._renewal_mutex.acquire(timeout=_RENEW_INTERVAL_SECONDS):
            raise Transient(f"The Lease {self._namespace}/{LEASE_NAME} is not renewed yet.")
        try:
            self._confirm_ownership(self._client.with_timeout(_RENEW_INTERVAL_SECONDS))
        except Transient:
            raise
        except ApiError as error:
            raise LockLostError(f"This run could not renew its lock, and stopped without a rollback: {error}") from None
        finally:
            self._renewal_mutex.release()

    def _confirm_ownership(self, client: Client) -> None:
        if not self._is_within_renew_deadline():
            self.read(client)
        if self.is_held and not self._is_within_renew_deadline():
            self._patch_lease({"spec": {"renewTime": format_current_time("microseconds")}}, client)
        if not self.is_held:
            raise self.build_lost_error()

    def _is_within_renew_deadline(self) -> bool:
        """Return True if we hold the Lease and renewed it less than _RENEW_DEADLINE_SECONDS ago.

        This uses the wall clock, because the monotonic clock stops during a system suspend.
        """
        lease = self.lease
        if lease is None or get_holder(lease) != self._holder:
            return False
        return 0 <= time.time() - parse_timestamp(lease["spec"]["renewTime"]) < _RENEW_DEADLINE_SECONDS

    def save(self, record: LeaseRecord, client: Client | None = None) -> None:
        self._patch_lease(
            {"metadata": {"annotations": {RECORD_ANNOTATION: encode_record(record) if record.cycles else None}}}, client
        )
        if not self.is_held:
            raise self.build_lost_error()

    def release(self) -> None:
        """Delete the Lease, or only clear its holder if it stores an unfinished cycle."""
        client = self._client.with_timeout(EXPIRY_SECONDS)
        with suppress(MaintenanceError):  # If the release fails, the Lease expires.
            if self.lease and RECORD_ANNOTATION in get_annotations(self.lease):
                self._patch_lease(
                    {"metadata": {"annotations": {ACTIVITY_ANNOTATION: None}}, "spec": {"holderIdentity": None}}, client
                )
            elif self.lease and self.is_held:
                self._confirm_ownership(client)
                client.delete(self.lease)

    def build_lost_error(self) -> LockLostError:
        holder = get_holder(self.lease)
        cause = (
            f" to {holder}" if holder else f" because the Lease {self._namespace}/{LEASE_NAME} was deleted or cleared"
        )
        return LockLostError(
            f"This run lost its lock{cause}, and stopped without a rollback. Run again once the lock is free."
        )

    def _patch_lease(self, patch: Obj, client: Client | None = None) -> None:
        def build_patch(latest: Obj) -> Obj | None:
            return deepcopy(patch) if get_holder(latest) == self._holder else None

        if lease := self.lease:
            self.lease = (client or self._client).update(lease, build_patch)

    def _build_held_error(self) -> MaintenanceError:
        return PreconditionError(
            f"Another run is in progress: {get_holder(self.lease)} has held the Lease {self._namespace}/{LEASE_NAME} "
            f"since {get_nested(self.lease, 'spec', 'acquireTime')} and is renewing it. Nothing was changed. "
            "Wait for that run to finish, or stop it."
        )
