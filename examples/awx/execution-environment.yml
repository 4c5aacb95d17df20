---
# ansible-builder build --file examples/awx/execution-environment.yml --tag node-maintenance
# The image holds what the collection needs. The collection itself comes from the AWX project.
version: 3
images:
  base_image:
    name: rockylinux:9 # Any image with dnf and Python 3.12 will do.
dependencies:
  python_interpreter:
    package_system: python3.12
    python_path: /usr/bin/python3.12
  ansible_core:
    package_pip: ansible-core>=2.16
  ansible_runner:
    package_pip: ansible-runner
  python: ../../requirements.txt
  system:
    - openssh-clients
    - sshpass
additional_build_steps:
  append_final:
    - RUN $PYCMD -m pip install --no-cache-dir apprise # Only node_maintenance_notify needs it.
