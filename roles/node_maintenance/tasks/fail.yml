---
- name: Fail the play
  graceful.k8s.maintenance_step:
    step: fail
  any_errors_fatal: true
