"""Real stateful programs for the lab, and clients that count their failed and lost writes.

    postgres = Patroni(cluster, namespace, ["node-1", "node-2"])  # The first node gets the leader.
    deploy_stores(postgres)
    with send_writes(postgres) as writes:
        ...
    assert writes["postgres"].lost == 0

The programs are downloaded at first use, and pods mount them from the lab's cache.
"""

from .etcd import Etcd
from .patroni import Patroni
from .redis import RedisSentinel
from .sqlite import SqliteApp
from .store import deploy_stores
from .writes import send_writes, wait_for_writes

__all__ = ["Etcd", "Patroni", "RedisSentinel", "SqliteApp", "deploy_stores", "send_writes", "wait_for_writes"]
