---
# For run_once. In a linear play one task serves a whole batch. Under host_pinned each host runs its own.
_node_maintenance_is_lockstep: "{{ lookup('graceful.k8s.play_strategy', 'is_lockstep') }}"

# An empty pattern would match all hosts.
_node_maintenance_kubeconfig_pattern: >-
  {{ [node_maintenance_kubeconfig_host | default('', true)] | flatten | join(',') | trim | trim(', ') }}
_node_maintenance_kubeconfig_hosts: >-
  {{ query('ansible.builtin.inventory_hostnames', _node_maintenance_kubeconfig_pattern | string)
     if _node_maintenance_kubeconfig_pattern else [] }}
