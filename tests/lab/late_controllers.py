"""Two ways to delay the Deployment controller."""

import itertools
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

from .api import Json
from .apps import App
from .cluster import Cluster


def block_scale_downs(cluster: Cluster) -> AbstractContextManager[None]:
    """Deny the controller's ReplicaSet scale-downs. Unlike a backlog, this does not depend on machine load."""

    def validate_request(request: Json) -> str | None:
        is_scale_down = request["object"]["spec"]["replicas"] < request["oldObject"]["spec"]["replicas"]
        return "not yet" if is_scale_down and request["options"].get("fieldManager") != "graceful.k8s" else None

    return cluster.install_webhook(validate_request, "replicasets", "UPDATE")


@contextmanager
def create_deployment_backlog(cluster: Cluster, deployments: int = 60) -> Iterator[None]:
    """Keep editing Deployments that have no pod, as a GitOps tool does when it syncs many apps.

    Each edit costs the controller two of its 20 requests a second.
    """
    namespace, stop = cluster.create_namespace(), threading.Event()
    names = [f"busy-{number}" for number in range(deployments)]
    for name in names:
        cluster.create(App(name, replicas=0, service=False).build_manifests(cluster.image)[0], namespace)

    def patch_deployments() -> None:
        for count, name in enumerate(itertools.cycle(names)):
            if stop.wait(0.04):
                return
            cluster.patch("deployment", name, {"spec": {"minReadySeconds": count // len(names) + 1}}, namespace)

    with ThreadPoolExecutor(1) as executor:
        patcher = executor.submit(patch_deployments)
        try:
            yield
        finally:
            stop.set()
    patcher.result()
