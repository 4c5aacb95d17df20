"""Sends notifications through Apprise for a run's start, each node and its end."""

from __future__ import annotations

import logging
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ...module_utils._errors import MaintenanceError
from ...module_utils._events.event_log import EventType
from ...module_utils._modules.options import is_empty_list
from ...module_utils._plan.remediations import format_restore_command
from ...module_utils._text import format_truncated_list
from .options import PREFIX, TargetState
from .run import NodeStatus

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ...module_utils._objects import Obj
    from .run_context import RunContext

_CYCLE_EVENT_TYPES = (EventType.STARTED, EventType.NODE_DONE)
_DRAIN_EVENT_TYPES = (EventType.TAINTED, EventType.DRAINED, EventType.RESTORED)
_NOTIFY_TYPES = {"failed": "failure", "refused": "failure", "paused": "warning"}


def _parse_urls(value: object) -> list[str]:
    """Split `value` at white space only, because URLs may contain commas."""
    items = value if isinstance(value, list) else [] if is_empty_list(value) else [value or ""]
    return [url for item in items for url in str(item).split()]


def _build_notifiers(urls: list[str]) -> list[Any]:
    """Return one Apprise object per URL. URLs are secrets, so errors omit them and Apprise logging is disabled."""
    try:
        import apprise
    except ImportError:
        raise MaintenanceError(f"{PREFIX}notify needs the Python library apprise: pip install apprise") from None
    logging.getLogger("apprise").disabled = True
    services = [apprise.Apprise() for _url in urls]
    for index, (service, url) in enumerate(zip(services, urls, strict=True), 1):
        if not service.add(url):
            raise MaintenanceError(f"{PREFIX}notify: URL {index} of {len(urls)} is not a valid Apprise URL.")
    return services


def validate_urls(value: object) -> None:
    if urls := _parse_urls(value):
        _build_notifiers(urls)


def _send_notification(shared: RunContext, title: str, body: str, notify_type: str) -> None:
    urls = _parse_urls(shared.params["notify"])
    if not urls or shared.context.check_mode:
        return
    try:
        services = _build_notifiers(urls)
    except MaintenanceError:
        return  # The run was refused for it.
    where = shared.run.context_name or shared.run.server
    text = f"{body}\nBy {shared.context.holder}."
    for index, service in enumerate(services, 1):
        if not service.notify(
            title=f"{title} ({where})" if where else title, body=text, notify_type=notify_type, body_format="text"
        ):
            shared.event_log.warn(f"the notification to URL {index} of {len(urls)} failed")


def notify_run_end(shared: RunContext, headline: str, report_location: str, outages: list[str]) -> None:
    """Send the final notification. With `outages`, a successful run is sent as a warning."""
    run = shared.run
    lines = (run.message or headline).splitlines()
    # Truncate the middle: the cause is first and the next command is last.
    shown = lines if len(lines) <= 12 else [*lines[:8], "…", *lines[-3:]]
    restore = (
        f"To restore: {format_restore_command(drained)}"
        if (drained := run.list_nodes_with_status(NodeStatus.DRAINED))
        else ""
    )
    outage_text = format_truncated_list(outages, separator="\n") if outages else ""
    body = "\n".join(filter(None, [*(line[:400] for line in shown), outage_text, restore, report_location]))
    notify_type = _NOTIFY_TYPES.get(run.outcome, "warning" if outages else "success")
    shared.notifier.submit(_send_notification, shared, headline, body, notify_type).result()


@contextmanager
def send_event_notifications(shared: RunContext) -> Iterator[Executor]:
    """Send event notifications in order from a background thread, and wait for them on exit."""
    with ThreadPoolExecutor(1) as sender:

        def handle_event(event: Obj, workload: object) -> None:
            event_types = _CYCLE_EVENT_TYPES if shared.run.state == TargetState.MAINTAINED else _DRAIN_EVENT_TYPES
            if event["type"] in event_types and not workload:
                title = (
                    "Node maintenance began"
                    if event["type"] in (EventType.STARTED, EventType.TAINTED)
                    else event["message"]
                )
                sender.submit(_send_notification, shared, title, event["message"], "info")

        shared.event_log.listeners.append(handle_event)
        yield sender
        shared.event_log.listeners.remove(handle_event)
