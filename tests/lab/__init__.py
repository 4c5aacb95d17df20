"""A disposable, real Kubernetes cluster for tests. It imports nothing from the collection.

The fixtures `cluster`, `namespace` and `ansible` are in tests/integration/conftest.py:

    def test_singleton_is_moved(cluster, namespace, ansible):
        cluster.deploy(namespace, App("web", on="node-1", pdb={"minAvailable": 1}), App("agent", kind="DaemonSet"))
        audit = cluster.start_audit()
        with cluster.send_traffic(namespace, "web") as traffic:
            result = ansible.run_module("drain", {...})            # the task's result, as a dict
            run = ansible.run_maintenance("node-2", {"force": True})  # the playbook: run.rc, .output, .stats
        assert traffic.failed == 0
        assert cluster.is_cordoned("node-1") and cluster.list_ready_pod_nodes(namespace, "web") == ["node-3"]
        assert "pods/eviction" in [request.resource for request in audit.list_writes()]

    run = ansible.run_maintenance("node-1", background=True)
    run.wait_for("replacement on")
    run.kill_all()

`Cluster` (cluster.py) inherits the node and process controls of machines.py and the JSON calls of api.py.
`App` (apps.py) lists the workload options, and `FaultProxy` (faults.py) the faults.
By hand: `python -m tests.lab --help`.
"""

from .api import Api, ApiError, is_ready
from .apps import App
from .cluster import Cluster
from .faults import FaultProxy
from .provider import Unsupported
from .runner import CHECKOUT, Ansible, Run
from .tunnel import ConnectProxy
from .waiting import wait_until

__all__ = [
    "CHECKOUT",
    "Ansible",
    "Api",
    "ApiError",
    "App",
    "Cluster",
    "ConnectProxy",
    "FaultProxy",
    "Run",
    "Unsupported",
    "is_ready",
    "wait_until",
]
