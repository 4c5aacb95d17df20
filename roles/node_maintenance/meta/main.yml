---
galaxy_info:
  author: The graceful.k8s maintainers
  description: Drain, patch, reboot and restore Kubernetes nodes without an outage.
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
allow_duplicates: true
dependencies: []
