---
# scripts/build adds `repository`, which Galaxy requires.
namespace: graceful
name: k8s
version: 0.2.0
readme: README.md
authors:
  - The graceful.k8s maintainers
description: Take Kubernetes nodes through maintenance without an outage and with nothing installed in the cluster.
license:
  - GPL-3.0-or-later
tags:
  - cloud
  - infrastructure
  - kubernetes
  - drain
  - maintenance
build_ignore:
  - ".*"
  - "*.tar.gz"
  - Makefile
  - maintenance-reports
  - playbooks/collections
  - pyproject.toml
  - requirements-dev.*
  - requirements-galaxy.*
  - scripts
  - tests
