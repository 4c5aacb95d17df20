---
requires_ansible: ">=2.16.0"
action_groups:
  k8s:
    - api_field_info
    - blame_info
    - controllers_info
    - drain
    - drain_plan_info
    - graph_info
    - maintenance_info
    - maintenance_step
