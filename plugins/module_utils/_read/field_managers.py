"""Adds to each blocker the field manager of its blocking field. Snapshots omit managedFields, so they are read here."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from .._blame.field_managers import describe_field_owners, find_last_manager
from .._kube.client import FIELD_MANAGER, map_in_parallel
from .._kube.errors import ApiError
from .._objects import Obj, get_uid

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._kube.client import Client
    from .._plan.decision import Blocker, Decision

_MAX_BLOCKING_OBJECTS = 300


def read_full_objects(client: Client, objects: Iterable[Obj]) -> dict[str, Obj]:
    """Return `objects` with their managedFields, by UID. Omit unreadable objects, since blame is optional."""

    def read(obj: Obj) -> Obj | None:
        with suppress(ApiError):
            return client.refresh(obj)
        return None

    return {get_uid(obj): obj for obj in map_in_parallel(read, {get_uid(obj): obj for obj in objects}.values()) if obj}


def add_blame(client: Client, decisions: list[Decision]) -> list[Decision]:
    refusals_first = sorted(
        (decision for decision in decisions if decision.blockers), key=lambda decision: not decision.refuses
    )
    blocking_objects = {
        get_uid(blocker.obj): blocker.obj for decision in refusals_first for blocker in decision.blockers if blocker.obj
    }
    full_objects = read_full_objects(client, list(blocking_objects.values())[:_MAX_BLOCKING_OBJECTS])

    def add_field_manager(blocker: Blocker) -> Blocker:
        blocking_object = blocker.obj and full_objects.get(get_uid(blocker.obj))
        return (
            replace(blocker, blame=describe_field_owners(blocking_object, blocker.paths[0]))
            if blocking_object and blocker.paths
            else blocker
        )

    return [
        replace(decision, blockers=tuple(map(add_field_manager, decision.blockers))) if decision.blockers else decision
        for decision in decisions
    ]


def describe_field_manager(client: Client, obj: Obj, path: tuple[str, ...]) -> str:
    """Describe the field managers that own `path` in `obj`."""
    return next(
        (describe_field_owners(full_object, path) for full_object in read_full_objects(client, [obj]).values()), ""
    )


def find_last_other_manager(client: Client, obj: Obj) -> str:
    """Return the field manager, other than FIELD_MANAGER, that last wrote to `obj`."""
    managers = (
        find_last_manager(full_object, FIELD_MANAGER) for full_object in read_full_objects(client, [obj]).values()
    )
    return next(managers, "") or "an unknown manager"
