---
# Pass this file with -e @FILE, or copy its gate into your own list.
node_maintenance_gates:
  # An attached volume is degraded until its replicas are rebuilt. The robustness of a detached one is unknown.
  - api_version: longhorn.io/v1beta2
    kind: Volume
    condition: status.robustness == 'healthy' || (status.state == 'detached' && status.robustness != 'faulted')
    timeout: 1h
