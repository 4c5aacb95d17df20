---
# Pass this file with -e @FILE, or copy its gate into your own list.
node_maintenance_gates:
  # Ceph reports HEALTH_WARN while an OSD is down or data has too few copies. Rook copies that value once a minute.
  - api_version: ceph.rook.io/v1
    kind: CephCluster
    condition: status.ceph.health == 'HEALTH_OK'
    timeout: 1h
